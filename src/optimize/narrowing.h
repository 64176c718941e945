#pragma once

#include <string>

#include "base/tensor.h"

namespace snugfit {

/// What the narrower float type would do to a tensor in which each value matters by itself, such as
/// an epsilon, a variance or a sample rate. Empty if it would only round them.
std::string harm_of_narrowing(const Tensor& tensor, DType dtype);

}  // namespace snugfit
