#include "codec/weight_codes.h"

#include <algorithm>
#include <numeric>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/derivation.h"
#include "base/strided.h"
#include "codec/rotation.h"

namespace snugfit {
namespace {

struct CodedSource {
  Tensor values;
  std::function<std::optional<WeightCodes>()> describe;
  Bytes operator()() const { return values.bytes(); }
};

Tensor uniform_table(int rank, float value) {
  return float_tensor(DType::Float32, Shape(rank, 1), {value});
}

/// Each entry of the result is that of `table` for the first element of its block. `from` and `to`
/// are two shapes of the same data.
Tensor resampled(const Tensor& table, const Shape& from, const Shape& to, const Shape& shape) {
  if (element_count(shape) == table.count()) return table.reshaped(shape);
  return Tensor::deferred(DType::Float32, shape, [=] {
    const std::vector<float> old_entries = to_floats(table);
    const Shape strides = row_major_strides(to);
    const Shape old_strides = row_major_strides(table.shape());
    std::vector<float> entries(element_count(shape));
    for (int64_t i = 0; i < std::ssize(entries); ++i) {
      int64_t element = 0;
      int64_t rest = i;
      for (size_t axis = to.size(); axis-- > 0; rest /= shape[axis])
        element += rest % shape[axis] * (to[axis] / shape[axis]) * strides[axis];
      int64_t entry = 0;
      for (size_t axis = from.size(); axis-- > 0; element /= from[axis])
        entry += element % from[axis] / (from[axis] / table.shape()[axis]) * old_strides[axis];
      entries[i] = old_entries[entry];
    }
    return Bytes::owning(std::move(entries));
  });
}

/// The smallest table that says the same of the data once that is reshaped.
Tensor reshaped_table(const Tensor& table, const Shape& from, const Shape& to) {
  const Shape old_strides = row_major_strides(from);
  const Shape strides = row_major_strides(to);
  Shape shape;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    int64_t block = to[axis];
    for (size_t old = 0; old < from.size(); ++old) {
      // Along the flat data, this axis of the table moves on every `step` and repeats by `period`.
      const int64_t period = old_strides[old] * from[old];
      const int64_t step = period / table.shape()[old];
      if (step == period || strides[axis] % period == 0) continue;
      block = step % strides[axis] == 0 ? std::gcd(block, step / strides[axis]) : 1;
    }
    shape.push_back(to[axis] / block);
  }
  return resampled(table, from, to, shape);
}

template <typename Change>
void change_tables(WeightCodes& stored, const Change& change) {
  for (Tensor* table : {&stored.scales, &stored.zeros, &stored.palette_numbers})
    *table = change(*table);
}

WeightCodes reshaped(WeightCodes stored, const Shape& shape) {
  if (stored.codes.shape() == shape) return stored;
  change_tables(stored, [&](const Tensor& table) {
    return reshaped_table(table, stored.codes.shape(), shape);
  });
  stored.codes = stored.codes.reshaped(shape);
  return stored;
}

Tensor picked_table(const Tensor& table, int64_t length, int axis, const Shape& indices) {
  const int64_t block = length / table.shape()[axis];
  int64_t run = std::ssize(indices);  // of picked slices that share an entry
  for (int64_t i = 1; i < std::ssize(indices); ++i)
    if (indices[i] / block != indices[i - 1] / block) run = std::gcd(run, i);
  Shape entries;
  for (int64_t i = 0; i < std::ssize(indices); i += run) entries.push_back(indices[i] / block);
  return picked(table, axis, std::move(entries));
}

/// The axis that holds whole rotated blocks, or -1.
int rotated_axis(const WeightCodes& stored) {
  for (int axis = 0; axis < stored.codes.rank(); ++axis)
    if (stored.is_rotated_along(axis)) return axis;
  return -1;
}

WeightCodes derived(WeightCodes stored, const Derivation& step) {
  if (step.order.empty() && step.axis < 0) return stored;
  int rotated = rotated_axis(stored);
  if (!step.order.empty()) {
    if (rotated >= 0)
      rotated = static_cast<int>(std::ranges::find(step.order, rotated) - step.order.begin());
    change_tables(stored, [&](const Tensor& table) { return permuted(table, step.order); });
    stored.codes = permuted(stored.codes, step.order);
  } else {
    if (rotated == step.axis) rotated = -1;
    change_tables(stored, [&](const Tensor& table) {
      return picked_table(table, stored.codes.shape()[step.axis], step.axis, step.indices);
    });
    stored.codes = picked(stored.codes, step.axis, step.indices);
  }
  if (stored.is_rotated())
    stored.rotated_stride = rotated < 0 ? -1 : row_major_strides(stored.codes.shape())[rotated];
  return stored;
}

template <typename Combine>
Tensor combined(const Tensor& a, const Tensor& b, Combine combine) {
  return Tensor::deferred(DType::Float32, a.shape(), [=] {
    std::vector<float> entries = to_floats(a);
    std::ranges::transform(entries, to_floats(b), entries.begin(), combine);
    return Bytes::owning(std::move(entries));
  });
}

WeightCodes rescaled(WeightCodes stored, const Tensor& factors) {
  if (const int axis = rotated_axis(stored);
      stored.is_rotated() && (axis < 0 || factors.shape()[axis] > 1))
    stored.rotated_stride = -1;
  Shape shape = stored.scales.shape();
  std::ranges::transform(shape, factors.shape(), shape.begin(),
                         [](int64_t a, int64_t b) { return std::lcm(a, b); });
  stored.scales =
      combined(refined(stored.scales, shape), refined(factors, shape), std::multiplies());
  stored.zeros = refined(stored.zeros, shape);
  return stored;
}

WeightCodes without_tables(Method method, int bits, Tensor codes) {
  const int rank = codes.rank();
  return {.method = method,
          .bits = bits,
          .codes = std::move(codes),
          .scales = uniform_table(rank, 1),
          .zeros = uniform_table(rank, 0),
          .palette_numbers = uniform_table(rank, 0)};
}

}  // namespace

bool WeightCodes::is_rotated_along(int axis) const {
  return row_major_strides(codes.shape())[axis] == rotated_stride &&
         codes.shape()[axis] % kRotationBlock == 0;
}

Tensor refined(const Tensor& table, const Shape& finer) {
  return resampled(cast(table, DType::Float32), finer, finer, finer);
}

Tensor with_codes(const Tensor& values, std::function<std::optional<WeightCodes>()> describe) {
  return Tensor::deferred(values.dtype(), values.shape(), CodedSource{values, std::move(describe)});
}

std::optional<WeightCodes> codes_of(const Tensor& tensor) {
  if (!is_float(tensor.dtype()) || tensor.count() == 0) return std::nullopt;
  std::optional<WeightCodes> stored;
  if (const auto* source = tensor.source_as<CodedSource>()) {
    stored = source->describe();
  } else if (const auto* step = tensor.source_as<Derivation>()) {
    stored = codes_of(step->from);
    if (stored) stored = derived(std::move(*stored), *step);
  }
  if (!stored || stored->codes.count() != tensor.count()) return std::nullopt;
  return reshaped(std::move(*stored), tensor.shape());
}

std::optional<WeightCodes> scaled_codes(const Tensor& data, const Tensor& scale,
                                        const std::optional<Tensor>& offset) {
  const int bits = bits_of(data.dtype());
  if (!is_integer(data.dtype()) || bits < 2 || bits > 8) {
    std::optional<WeightCodes> inner = offset ? std::nullopt : codes_of(data);
    return inner ? std::optional(rescaled(std::move(*inner), scale)) : std::nullopt;
  }
  const int shift = is_signed_integer(data.dtype()) ? 1 << (bits - 1) : 0;
  const auto unpack = [=] { return unpack_bits(data.bytes(), data.count(), bits, shift); };
  WeightCodes stored =
      without_tables(Method::Affine, bits, Tensor::deferred(DType::UInt8, data.shape(), unpack));
  stored.scales = cast(scale, DType::Float32);
  stored.zeros = refined(uniform_table(data.rank(), static_cast<float>(shift)), scale.shape());
  if (offset) stored.zeros = combined(stored.zeros, *offset, std::plus());
  return stored;
}

WeightCodes palette_codes(const Tensor& indices, int bits, const Tensor& palettes) {
  WeightCodes stored = without_tables(Method::Palette, bits, cast(indices, DType::UInt8));
  const Shape table(palettes.shape().begin(), palettes.shape().begin() + indices.rank());
  std::vector<float> numbers(element_count(table));
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  stored.palettes = cast(palettes, DType::Float32).reshaped({std::ssize(numbers), 1 << bits});
  stored.palette_numbers = float_tensor(DType::Float32, table, std::move(numbers));
  return stored;
}

WeightCodes float16_codes(const Tensor& values) {
  return without_tables(Method::Float, 16, cast(values, DType::Float16));
}

}  // namespace snugfit
