#pragma once

#include "formats/coreml/package.h"
#include "model/writer.h"

namespace snugfit::coreml {

/// The package at `version`, with the ops of assigned constants replaced and all else as it is.
Draft rewrite_package(const Package& package, const std::vector<Assignment>& assignments,
                      int version);

}  // namespace snugfit::coreml
