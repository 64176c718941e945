#pragma once

#include <string>

#include "graph/editing.h"

namespace snugfit {

/// Adds the ops that rotate the blocks along the last axis of an fp32 value, as codec/rotation.h
/// does, by that `matrix`. Returns the name of their result.
std::string rotate_last_axis(const std::string& value, const std::string& matrix,
                             GraphBuilder& builder);

}  // namespace snugfit
