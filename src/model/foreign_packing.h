#pragma once

#include <vector>

#include "model/foreign_weights.h"

namespace snugfit {

/// Fills in how each weight is packed, and its true shape and bits, from its tensors' shapes.
void recognize_packings(const Model& model, std::vector<ForeignWeight>& weights);

}  // namespace snugfit
