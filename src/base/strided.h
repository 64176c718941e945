#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// Gathers a strided view into row-major order. Strides are in elements; neither side need be
/// aligned.
void copy_strided(const uint8_t* source, const Shape& shape, const Shape& strides,
                  size_t element_bytes, uint8_t* out);

/// out[c * out_stride + r] = source[r * source_stride + c], for elements of 4 bytes.
void transpose_words(const uint8_t* source, size_t rows, size_t columns, size_t source_stride,
                     uint8_t* out, size_t out_stride);

/// A lazy view of the elements of `storage`. Throws if it reaches outside them.
Tensor strided_view(const Tensor& storage, int64_t offset, Shape shape, Shape strides);
/// Axis i of the result is axis `order[i]` of the tensor. Lazy.
Tensor permuted(const Tensor& tensor, const std::vector<int>& order);

}  // namespace snugfit
