#pragma once

#include "graph/editing.h"
#include "graph/passes/float32_reason.h"

namespace snugfit {

/// The values that must be computed in fp32 for reasons that ordinary inputs do not show:
/// - angles that come from positions, time steps or running sums, with their sine or cosine. At
///   position 3,000, fp16 is off by up to a radian;
/// - a small floor or epsilon, with the Log, Div or Sqrt that it guards;
/// - the squares, exponentials and probabilities that reach such a floor, a Log or a Sqrt,
///   since fp16 flushes their small values to zero;
/// - the filters between an input and its log spectrum, since the rounding of strong bands would
///   drown the weak ones;
/// - a product of activations that a large constant then divides.
/// Types must have been inferred.
Float32Reasons sensitive_values(const Graph& graph, const GraphIndex& index);

}  // namespace snugfit
