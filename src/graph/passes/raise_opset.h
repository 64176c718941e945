#pragma once

#include "graph/graph.h"

namespace snugfit {

/// The oldest opset that compressed weights and the lowerings are written for.
constexpr int64_t kBaseOpset = 11;

/// Rewrites a graph of opset 7 to 10 in opset 11. Throws if it is older, or has an op that opset 11
/// cannot express. Of the tools it needs only `infer_types`.
void raise_opset(Graph& graph, const GraphTools& tools);

}  // namespace snugfit
