#pragma once

#include <vector>

#include "optimize/observe.h"
#include "optimize/transform.h"

namespace snugfit {

/// Prepares layers for a runtime that rounds each row of their inputs to 8 bits, where one large
/// channel would drown the others.
///
/// Each channel is divided by a scale, and the weights that read it are multiplied by that scale,
/// as in SmoothQuant. The division goes into the norm or the layer before, unless something else
/// reads that one's result, as a residual connection does; it is then a Mul of its own. Where
/// that leaves much noise, inputs and weights are rotated too, as codec/rotation.h describes. The
/// layers that still lose most are listed as `float_activations`.
Transform even_out_channels(const Graph& graph, const std::vector<ObservedInput>& observed);

}  // namespace snugfit
