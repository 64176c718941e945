#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Replaces each Einsum by Transpose, Reshape, MatMul and ReduceSum. One whose equation has an
/// ellipsis stays if the rank of that operand is unknown. The new values have no types yet.
bool expand_einsum(Graph& graph);

}  // namespace snugfit
