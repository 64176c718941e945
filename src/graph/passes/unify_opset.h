#pragma once

#include "graph/graph.h"

namespace snugfit {

/// The opset that lowerings and decompositions read. Later opsets only add ops, types and
/// attributes to it.
constexpr int64_t kLoweringOpset = 21;

/// Rewrites a graph of opset 11 or later in `kLoweringOpset`. For example, a Squeeze gets its axes
/// as an input. Types must have been inferred, and `settle_sizes` must have run, because it gives
/// old average pools their meaning. Says whether it added values, which have no types yet.
bool unify_opset(Graph& graph);

}  // namespace snugfit
