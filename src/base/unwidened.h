#pragma once

#include "base/tensor.h"

namespace snugfit {

/// The 16-bit floats that `cast` made an fp32 tensor from, in its shape; any other tensor as it is.
/// The values are the same, and reading them takes no copy.
Tensor unwidened(const Tensor& tensor);

}  // namespace snugfit
