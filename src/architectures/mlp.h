#pragma once

#include <string_view>

#include "graph/graph.h"
#include "model/model.h"

namespace snugfit {

/// The checkpoint's linear layers in the order of their names, with `activation` between them:
/// relu, gelu, silu or tanh. It maps "input" [batch, n] to "logits", in fp32.
Graph build_mlp(const Model& checkpoint, std::string_view activation);

}  // namespace snugfit
