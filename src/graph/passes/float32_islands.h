#pragma once

#include <set>
#include <string>
#include <unordered_set>

#include "graph/graph.h"

namespace snugfit {

/// A key of a graph's metadata: a glob of the values that must stay in fp32 when it is narrowed.
constexpr const char* kKeepFloat32 = "snugfit.keep_float32";

/// Makes the large negative constants and inputs that are added before a softmax small enough for
/// fp16, sums included.
void clamp_masks(Graph& graph);

/// The nodes that can compute in fp16, by their first outputs. See `narrow_to_float16`.
std::unordered_set<std::string> nodes_safe_in_float16(const Graph& graph,
                                                      const std::set<std::string>& keep_float32);

}  // namespace snugfit
