#pragma once

#include <optional>

#include "base/tensor.h"

/// Decoders for what other tools wrote, where a table may vary along any axes. Each dimension of a
/// table divides the data's, and an entry serves its block. Shapes are checked at once; the
/// results are lazy.
namespace snugfit {

/// scale * (data - offset), computed in fp32 and rounded to `dtype`.
Tensor shift_and_scale(const Tensor& data, const Tensor& scale, const std::optional<Tensor>& offset,
                       DType dtype);

/// `palettes` has the rank of `indices` plus two: [tables..., 2^bits, vector size]. A vector's
/// elements are laid along `vector_axis`.
Tensor look_up(const Tensor& indices, int bits, const Tensor& palettes, int vector_axis);

/// Zeros, with `values` in order wherever the one-bit `mask` is set.
Tensor scatter_by_mask(const Tensor& mask, const Tensor& values);
/// The inverse: the `count` values of `dense` where the mask is set.
Tensor gather_by_mask(const Tensor& mask, const Tensor& dense, int64_t count);

}  // namespace snugfit
