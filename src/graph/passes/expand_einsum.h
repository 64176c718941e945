#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Replaces each Einsum by Transpose, Reshape, MatMul and ReduceSum. One whose equation has an
/// ellipsis stays if the rank of that operand is unknown. The new values have no types yet.
bool expand_einsum(Graph& graph);

/// Of the result, with axes of size 1 broadcast as the runtime does. None if its rank is unknown.
std::optional<std::vector<Dim>> einsum_dims(const std::string& equation,
                                            const std::vector<ValueType>& inputs);
/// Whether its ellipses are known to stand for different numbers of axes, which ONNX forbids.
bool has_unequal_ellipses(const Node& einsum, const Graph& graph);

}  // namespace snugfit
