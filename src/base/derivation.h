#pragma once

#include <functional>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// The source of a lazy tensor that holds another's values: cast to another float type, permuted,
/// or picked along one axis. Following it lets a compressed weight keep its codes through these
/// steps. The tensor may have been reshaped since.
struct Derivation {
  Tensor from;
  std::function<Bytes()> compute;
  std::vector<int> order;  ///< of `permuted`, and empty otherwise
  int axis = -1;           ///< of `picked`, and negative otherwise
  Shape indices;

  bool is_cast() const { return order.empty() && axis < 0; }
  Bytes operator()() const { return compute(); }
};

/// The slices at these indices of one axis, in their order. Lazy.
Tensor picked(const Tensor& tensor, int axis, Shape indices);

}  // namespace snugfit
