#pragma once

#include <vector>

#include "model/foreign_weights.h"

namespace snugfit {

/// Lists each tensor of another tool's codes as the weight that it stands for. Its bits per weight
/// include its tables, although those have rows of their own. `tensors` follow the model's
/// constants.
template <typename Info>
void list_foreign_weights(const Model& model, std::vector<Info>& tensors) {
  for (const ForeignWeight& weight : find_foreign_weights(model)) {
    Info& tensor = tensors[weight.codes];
    tensor.shape = weight.shape;
    tensor.encoding = weight.label;
    if constexpr (requires { tensor.encoding_before; }) tensor.encoding_before = weight.label;
    tensor.is_weight = true;
    tensor.bits_per_weight = 8.0 * static_cast<double>(weight.size_bytes(model)) /
                             static_cast<double>(std::max<int64_t>(1, element_count(weight.shape)));
  }
}

}  // namespace snugfit
