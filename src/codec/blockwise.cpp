#include "codec/blockwise.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/strided.h"
#include "codec/weight_codes.h"

namespace snugfit {
namespace {

void require_blocks(const Shape& data, const Shape& table) {
  bool fits = data.size() == table.size();
  for (size_t i = 0; fits && i < data.size(); ++i) fits = table[i] > 0 && data[i] % table[i] == 0;
  if (!fits)
    fail("a table of shape {} does not divide data of shape {}", shape_text(table),
         shape_text(data));
}

/// Calls `visit(offset, size, entry, entry_step)` for runs of the data that use one table entry
/// (a step of 0) or consecutive ones (a step of 1).
template <typename Visit>
void for_each_run(Shape data, Shape table, const Visit& visit) {
  const int64_t count = element_count(data);
  if (count == 0) return;
  if (data.empty()) data = table = Shape(1, 1);
  while (data.size() > 1 && table.back() == 1) {  // trailing axes that lie within one block
    const int64_t size = data.back();
    data.pop_back();
    table.pop_back();
    data.back() *= size;
  }
  const int64_t width = data.back();
  const int64_t block = width / table.back();
  const Shape table_strides = row_major_strides(table);
  parallel_ranges(
      count / width, divide_up(kElementsPerTask, width), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          int64_t entry = 0;
          int64_t rest = row;
          for (size_t axis = data.size() - 1; axis-- > 0; rest /= data[axis])
            entry += rest % data[axis] / (data[axis] / table[axis]) * table_strides[axis];
          if (block == 1)
            visit(row * width, width, entry, 1);
          else
            for (int64_t i = 0; i < table.back(); ++i)
              visit(row * width + i * block, block, entry + i, 0);
        }
      });
}

template <typename Element>
Bytes scale_elements(const Tensor& data, const Tensor& scale, const std::optional<Tensor>& offset) {
  const Bytes source = aligned(data.bytes(), alignof(Element));
  const std::vector<float> scales = to_floats(scale);
  const std::vector<float> offsets =
      offset ? to_floats(*offset) : std::vector<float>(scales.size());
  const Buffer out(data.count() * sizeof(float));
  for_each_run(data.shape(), scale.shape(), [&](int64_t at, int64_t size, int64_t entry, int step) {
    const Element* from = reinterpret_cast<const Element*>(source.data()) + at;
    float* to = out.as<float>().data() + at;
    const float* s = &scales[entry];
    const float* z = &offsets[entry];
    if (step == 0)
      std::transform(from, from + size, to, [s = *s, z = *z](Element x) { return s * (x - z); });
    else
      for (int64_t i = 0; i < size; ++i) to[i] = s[i] * (from[i] - z[i]);
  });
  return out.share();
}

template <typename Move>
void walk_mask(const Tensor& mask, int64_t expected, const Move& move) {
  const Bytes bits = cast(mask, DType::UInt8).bytes();
  const auto set = std::ranges::count_if(bits.span(), [](uint8_t bit) { return bit != 0; });
  if (set != expected) fail("a sparse mask marks {} values, but {} are stored", set, expected);
  for (size_t i = 0, next = 0; i < bits.size(); ++i)
    if (bits.data()[i] != 0) move(i, next++);
}

Tensor whole_bytes(const Tensor& tensor) {
  if (bits_of(tensor.dtype()) >= 8) return tensor;
  return cast(tensor, is_signed_integer(tensor.dtype()) ? DType::Int8 : DType::UInt8);
}

}  // namespace

Tensor shift_and_scale(const Tensor& data, const Tensor& scale, const std::optional<Tensor>& offset,
                       DType dtype) {
  require_blocks(data.shape(), scale.shape());
  if (offset && offset->shape() != scale.shape())
    fail("offsets of shape {} do not match scales of shape {}", shape_text(offset->shape()),
         shape_text(scale.shape()));
  const auto compute = [data = whole_bytes(data), scale, offset] {
    if (data.dtype() == DType::Int8) return scale_elements<int8_t>(data, scale, offset);
    if (data.dtype() == DType::UInt8) return scale_elements<uint8_t>(data, scale, offset);
    return scale_elements<float>(cast(data, DType::Float32), scale, offset);
  };
  return cast(with_codes(Tensor::deferred(DType::Float32, data.shape(), compute),
                         [=] { return scaled_codes(data, scale, offset); }),
              dtype);
}

Tensor look_up(const Tensor& indices, int bits, const Tensor& palettes, int vector_axis) {
  const int rank = indices.rank();
  if (palettes.rank() != rank + 2 || !is_integer(indices.dtype()) || bits > 8 ||
      is_signed_integer(indices.dtype()) || palettes.shape()[rank] != 1 << bits)
    fail("palettes of shape {} do not match {} indices of shape {}", shape_text(palettes.shape()),
         indices.dtype(), shape_text(indices.shape()));
  const Shape tables(palettes.shape().begin(), palettes.shape().begin() + rank);
  require_blocks(indices.shape(), tables);
  const int64_t vector_size = palettes.shape().back();
  const auto compute = [=] {
    const Bytes codes = cast(indices, DType::UInt8).bytes();
    const std::vector<float> entries = to_floats(palettes);
    const Buffer out(indices.count() * vector_size * sizeof(float));
    for_each_run(indices.shape(), tables, [&](int64_t at, int64_t size, int64_t table, int step) {
      const uint8_t* from = codes.data() + at;
      for (int64_t v = 0; v < vector_size; ++v) {
        float* to = out.as<float>().data() + at * vector_size + v;
        for (int64_t i = 0; i < size; ++i)
          to[i * vector_size] = entries[(((table + i * step) << bits) + from[i]) * vector_size + v];
      }
    });
    return out.share();
  };
  Shape shape = indices.shape();
  shape.push_back(vector_size);
  Tensor vectors = cast(Tensor::deferred(DType::Float32, shape, compute),
                        is_float(palettes.dtype()) ? palettes.dtype() : DType::Float32);
  shape.pop_back();
  if (vector_size == 1)
    return with_codes(vectors.reshaped(shape),
                      [=] { return palette_codes(indices, bits, palettes); });
  if (vector_axis < -rank || vector_axis >= rank)
    fail("vector axis {} is out of range", vector_axis);
  const int axis = (vector_axis + rank) % rank;
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.begin() + axis + 1, rank);
  shape[axis] *= vector_size;
  return permuted(vectors, order).reshaped(shape);
}

Tensor scatter_by_mask(const Tensor& mask, const Tensor& values) {
  const Tensor sparse = whole_bytes(values);
  return Tensor::deferred(sparse.dtype(), mask.shape(), [=] {
    const size_t size = bytes_for(sparse.dtype(), 1);
    const Bytes from = sparse.bytes();
    std::vector<uint8_t> dense(mask.count() * size);
    walk_mask(mask, sparse.count(), [&](size_t place, size_t index) {
      std::memcpy(&dense[place * size], from.data() + index * size, size);
    });
    return Bytes::owning(std::move(dense));
  });
}

Tensor gather_by_mask(const Tensor& mask, const Tensor& dense, int64_t count) {
  if (mask.count() != dense.count()) fail("a sparse mask does not match its data");
  return Tensor::deferred(dense.dtype(), {count}, [=] {
    const size_t size = bytes_for(dense.dtype(), 1);
    const Bytes from = dense.bytes();
    const Buffer sparse(count * size);
    walk_mask(mask, count, [&](size_t place, size_t index) {
      std::memcpy(sparse.data() + index * size, from.data() + place * size, size);
    });
    return sparse.share();
  });
}

}  // namespace snugfit
