#pragma once

#include <optional>

#include "base/tensor.h"

/// What QuantizeLinear and DequantizeLinear compute from constants. Shapes are checked at once, and
/// the results are lazy.
namespace snugfit {

/// The scale has one entry, or one for each place or block along `axis`, or broadcasts to the data.
struct LinearGrid {
  Tensor scale;
  std::optional<Tensor> zero;
  int64_t axis = 1;
  int64_t block_size = 0;
};

/// The codes are integers, or floats of 8 or 4 bits. The result has the scale's type.
Tensor dequantized(const Tensor& codes, const LinearGrid& grid);
/// To integers or floats of up to 8 bits. Values beyond their range saturate.
Tensor quantized(const Tensor& values, const LinearGrid& grid, DType code_type);

}  // namespace snugfit
