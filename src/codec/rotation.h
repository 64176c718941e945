#pragma once

#include <cstdint>
#include <span>

#include "codec/encoding.h"

/// A change of basis that spreads one large input over its neighbours, so that a row of activations
/// can be rounded with one scale. Each block of inputs is multiplied by an orthonormal Hadamard
/// matrix. That matrix is its own inverse, so a product is unchanged if both its sides are rotated.
namespace snugfit {

constexpr int64_t kRotationBlock = 64;
/// The magnitude of each entry of the matrix, which is one over the root of the block's size.
constexpr float kRotationEntry = 0.125F;

/// Whether it has 8-bit integers with a scale for each channel, and rows of whole blocks.
bool can_rotate(const Encoding& encoding);
/// The values are whole blocks. `out` may be the same memory.
void rotate_blocks(std::span<const float> values, float* out);
inline void rotate_blocks(std::span<float> values) { rotate_blocks(values, values.data()); }
/// As fp32, with the blocks along its inputs rotated.
Tensor rotated(const Tensor& weight, const Layout& layout);
Tensor rotation_matrix();
/// The signs of the matrix's entries, as int8.
Tensor rotation_signs();

}  // namespace snugfit
