#pragma once

#include <string_view>

#include "graph/graph.h"
#include "model/model.h"
#include "nn/layers.h"

namespace snugfit {

using nn::Activation;

/// Throws, naming the activations, if there is none of this name.
Activation activation_named(std::string_view name);

/// The checkpoint's linear layers in the order of their names, with `activation` between them.
/// It maps "input" [batch, n] to "logits", in fp32.
Graph build_mlp(const Model& checkpoint, Activation activation);

}  // namespace snugfit
