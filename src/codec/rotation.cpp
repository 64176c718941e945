#include "codec/rotation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace snugfit {
namespace {

/// A block as eight rows of eight.
using Tile = std::array<float, kRotationBlock>;

template <size_t Distance>
void add_and_subtract(Tile& tile) {
  for (size_t first = 0; first < tile.size(); first += 2 * Distance) {
    for (size_t i = first; i < first + Distance; ++i) {
      const float other = tile[i + Distance];
      tile[i + Distance] = tile[i] - other;
      tile[i] += other;
    }
  }
}

void rotate_columns(Tile& tile) {
  add_and_subtract<8>(tile);
  add_and_subtract<16>(tile);
  add_and_subtract<32>(tile);
}

void transpose(const Tile& tile, float* out) {
  for (size_t row = 0; row < 8; ++row)
    for (size_t column = 0; column < 8; ++column) out[8 * row + column] = tile[8 * column + row];
}

}  // namespace

bool can_rotate(const Encoding& encoding) {
  const Scheme& scheme = encoding.scheme;
  return scheme.is_integer() && scheme.bits == 8 && scheme.grouping == Grouping::Channel &&
         encoding.layout.taps() == 1 && encoding.layout.inputs() % kRotationBlock == 0;
}

void rotate_blocks(std::span<const float> values, float* out) {
  static_assert(kRotationBlock == int64_t{8} * 8);
  for (; !values.empty(); values = values.subspan(kRotationBlock), out += kRotationBlock) {
    // The matrix is a Kronecker square, so it rotates a tile's columns and then its rows.
    Tile tile;
    Tile turned;
    for (size_t i = 0; i < tile.size(); ++i) tile[i] = values[i] * kRotationEntry;
    rotate_columns(tile);
    transpose(tile, turned.data());
    rotate_columns(turned);
    transpose(turned, out);
  }
}

Tensor rotated(const Tensor& weight, const Layout& layout) {
  std::vector<float> rows(layout.count());
  Matrix(weight, layout)
      .for_each_run(0, layout.rows(), [&](int64_t row, std::span<const float> values) {
        std::ranges::copy(values, &rows[row * layout.columns()]);
      });
  rotate_blocks(rows);
  return layout.to_storage_order(Tensor::of(DType::Float32, {layout.count()}, std::move(rows)),
                                 layout.shape());
}

Tensor rotation_matrix() {
  std::vector<float> entries = to_floats(rotation_signs());
  for (float& entry : entries) entry *= kRotationEntry;
  return Tensor::of(DType::Float32, {kRotationBlock, kRotationBlock}, std::move(entries));
}

Tensor rotation_signs() {
  std::vector<int8_t> signs;
  for (unsigned row = 0; row < kRotationBlock; ++row)
    for (unsigned column = 0; column < kRotationBlock; ++column)
      signs.push_back(std::popcount(row & column) % 2 == 0 ? 1 : -1);
  return Tensor::of(DType::Int8, {kRotationBlock, kRotationBlock}, std::move(signs));
}

}  // namespace snugfit
