#pragma once

#include <functional>

#include "formats/mnn/net.h"

namespace snugfit::mnn {

/// Gives each exact GELU that reads a quantized layer MNN's tanh form. That form is several times
/// faster, and its error of at most 5e-4 is far below that of the layer.
void approximate_gelus(Net& net, const std::function<bool(size_t constant)>& is_quantized);

}  // namespace snugfit::mnn
