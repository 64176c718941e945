#include "graph/linear_quantization.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/derivation.h"
#include "base/error.h"
#include "base/narrow_floats.h"
#include "codec/blockwise.h"
#include "codec/weight_codes.h"

namespace snugfit {
namespace {

/// The codes of NaN and infinity, which no working weight has, count as zero.
Tensor narrow_floats(const Tensor& codes) {
  const int bits = bits_of(codes.dtype());
  const std::vector<float> palette = values_by_code(codes.dtype(), 0);
  Shape shape(codes.rank() + 2, 1);
  shape[codes.rank()] = std::ssize(palette);
  return look_up(codes.viewed_as(bits == 8 ? DType::UInt8 : DType::UInt4, codes.shape()), bits,
                 float_tensor(DType::Float32, shape, palette), 0);
}

/// As a table of the data's rank, each of whose sizes divides the data's.
Tensor as_table(const Tensor& given, const Shape& data, const LinearGrid& grid) {
  const int64_t rank = std::ssize(data);
  const Tensor entries = cast(given, DType::Float32);
  Shape shape(rank, 1);
  if (entries.count() == 1) return entries.reshaped(shape);
  if (grid.axis < -rank || grid.axis >= rank) fail("axis {} is out of range", grid.axis);
  const int axis = static_cast<int>((grid.axis + rank) % rank);
  const int64_t length = data[axis];
  if (grid.block_size <= 0) {
    shape[axis] = length;
    return entries.rank() == 1 ? entries.reshaped(shape) : entries;
  }
  shape = data;
  shape[axis] = length / grid.block_size + (length % grid.block_size != 0 ? 1 : 0);
  if (length % grid.block_size == 0) return entries.reshaped(shape);
  // The last block is short, so all are cut to a size that divides both.
  Shape blocks;
  for (int64_t at = 0; at < length; at += std::gcd(length, grid.block_size))
    blocks.push_back(at / grid.block_size);
  return picked(entries.reshaped(shape), axis, std::move(blocks));
}

/// The scales, and the zero points of integer codes, in one shape.
std::pair<Tensor, std::optional<Tensor>> tables_of(const LinearGrid& grid, const Shape& data,
                                                   DType code_type) {
  if (!is_float(grid.scale.dtype()) || element_count(data) == 0) fail("there is nothing to scale");
  Tensor scales = as_table(grid.scale, data, grid);
  if (!grid.zero || !is_integer(code_type)) return {scales, std::nullopt};
  Tensor zeros = as_table(*grid.zero, data, grid);
  if (zeros.rank() != scales.rank() || zeros.count() == 0 || scales.count() == 0)
    fail("its zero points do not match its scales");
  if (zeros.count() == 1) zeros = refined(zeros, scales.shape());
  if (scales.count() == 1) scales = refined(scales, zeros.shape());
  return {scales, zeros};
}

Tensor broadcast_to(const Tensor& table, const Shape& shape) {
  const auto ones = [count = element_count(shape)] {
    return Bytes::owning(std::vector<uint8_t>(count, 1));
  };
  return shift_and_scale(Tensor::deferred(DType::UInt8, shape, ones), table, {}, DType::Float32);
}

/// Ties go to the even code.
uint8_t nearest_float_code(float value, const std::vector<float>& magnitudes, int bits) {
  const float size = std::abs(value);
  size_t code =
      std::lower_bound(magnitudes.begin() + 1, magnitudes.end() - 1, size) - magnitudes.begin();
  const float middle = (magnitudes[code - 1] + magnitudes[code]) / 2;
  if (size < middle || (size == middle && code % 2 != 0)) --code;
  return value < 0 && code > 0 ? code | 1U << (bits - 1) : code;
}

}  // namespace

Tensor dequantized(const Tensor& codes, const LinearGrid& grid) {
  const auto [scales, zeros] = tables_of(grid, codes.shape(), codes.dtype());
  return shift_and_scale(is_integer(codes.dtype()) ? codes : narrow_floats(codes), scales, zeros,
                         grid.scale.dtype());
}

Tensor quantized(const Tensor& values, const LinearGrid& grid, DType code_type) {
  const int bits = bits_of(code_type);
  const std::vector<float> magnitudes = magnitudes_of(code_type);
  if (bits > 8 || !is_float(values.dtype()) || (!is_integer(code_type) && magnitudes.empty()))
    fail("{} values cannot be rounded to {}", values.dtype(), code_type);
  const auto [scale_table, zero_table] = tables_of(grid, values.shape(), code_type);
  const Tensor all_scales = broadcast_to(scale_table, values.shape());
  const std::optional<Tensor> all_zeros =
      zero_table ? std::optional(broadcast_to(*zero_table, values.shape())) : std::nullopt;
  return Tensor::deferred(code_type, values.shape(), [=] {
    const std::vector<float> floats = to_floats(values);
    const std::vector<float> scales = to_floats(all_scales);
    const std::vector<float> zeros = all_zeros ? to_floats(*all_zeros) : std::vector<float>();
    const auto least = static_cast<float>(is_signed_integer(code_type) ? -(1 << (bits - 1)) : 0);
    const float most = least + static_cast<float>((1 << bits) - 1);
    std::vector<uint8_t> codes(floats.size());
    for (size_t i = 0; i < codes.size(); ++i) {
      const float steps = floats[i] / scales[i];
      if (magnitudes.empty()) {
        const float code = std::nearbyint(steps) + (zeros.empty() ? 0 : zeros[i]);
        codes[i] = static_cast<int>(std::fmin(std::fmax(code, least), most)) & ((1 << bits) - 1);
      } else {
        codes[i] = nearest_float_code(steps, magnitudes, bits);
      }
    }
    return pack_bits(Bytes::owning(std::move(codes)), bits);
  });
}

}  // namespace snugfit
