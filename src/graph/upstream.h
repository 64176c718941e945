#pragma once

#include <functional>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/editing.h"

namespace snugfit {

/// `seeds`, and the values that they are computed from by the ops that `follows` accepts.
std::unordered_set<std::string> upstream_of(std::vector<std::string> seeds, const GraphIndex& index,
                                            const std::function<bool(const Node&)>& follows);

}  // namespace snugfit
