#include "base/strided.h"

#include <algorithm>
#include <cstring>

#include "base/derivation.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "base/simd.h"

#include <hwy/highway.h>

namespace snugfit {
namespace {

struct Axis {
  int64_t size;
  int64_t stride;
};

/// Drops axes of size 1 and joins neighbours that are contiguous with each other.
std::vector<Axis> simplest_axes(const Shape& shape, const Shape& strides) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (!axes.empty() && axes.back().stride == shape[i] * strides[i])
      axes.back() = {axes.back().size * shape[i], strides[i]};
    else
      axes.push_back({shape[i], strides[i]});
  }
  return axes;
}

template <size_t kBytes>
void copy_tiles(const uint8_t* source, Axis rows, Axis columns, uint8_t* out) {
  constexpr int64_t kTile = 32;  // keeps both sides of a transposition in the first cache
  for (int64_t left = 0; left < columns.size; left += kTile) {
    const int64_t right = std::min(columns.size, left + kTile);
    for (int64_t r = 0; r < rows.size; ++r)
      for (int64_t c = left; c < right; ++c)
        std::memcpy(out + (r * columns.size + c) * kBytes,
                    source + (r * rows.stride + c * columns.stride) * kBytes, kBytes);
  }
}

void copy_plane(const uint8_t* source, Axis rows, Axis columns, size_t bytes, uint8_t* out) {
  if (columns.stride == 1) {
    for (int64_t r = 0; r < rows.size; ++r)
      std::memcpy(out + r * columns.size * bytes, source + r * rows.stride * bytes,
                  columns.size * bytes);
  } else if (bytes == 4 && rows.stride == 1) {
    transpose_words(source, columns.size, rows.size, columns.stride, out, columns.size);
  } else {
    const auto copy = bytes == 1   ? copy_tiles<1>
                      : bytes == 2 ? copy_tiles<2>
                      : bytes == 4 ? copy_tiles<4>
                      : bytes == 8 ? copy_tiles<8>
                                   : copy_tiles<16>;
    copy(source, rows, columns, out);
  }
}

}  // namespace

void transpose_words(const uint8_t* source, size_t rows, size_t columns, size_t source_stride,
                     uint8_t* out, size_t out_stride) {
  // 128-bit shuffles, which every target has, keep up with the cache: no dispatch is needed.
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint32_t> words;
  const hn::Full128<uint64_t> pairs;
  const auto from = [&](size_t r, size_t c) { return source + (r * source_stride + c) * 4; };
  const auto to = [&](size_t r, size_t c) { return out + (c * out_stride + r) * 4; };
  const auto copy_square = [&](size_t r, size_t c) {
    const auto row = [&](size_t i) { return hn::BitCast(words, hn::LoadU(bytes, from(r + i, c))); };
    const auto store_two = [&](auto upper_rows, auto lower_rows, size_t column) {
      const auto a = hn::BitCast(pairs, upper_rows);
      const auto b = hn::BitCast(pairs, lower_rows);
      hn::StoreU(hn::BitCast(bytes, hn::InterleaveLower(pairs, a, b)), bytes, to(r, column));
      hn::StoreU(hn::BitCast(bytes, hn::InterleaveUpper(pairs, a, b)), bytes, to(r, column + 1));
    };
    const auto r0 = row(0), r1 = row(1), r2 = row(2), r3 = row(3);
    store_two(hn::InterleaveLower(words, r0, r1), hn::InterleaveLower(words, r2, r3), c);
    store_two(hn::InterleaveUpper(words, r0, r1), hn::InterleaveUpper(words, r2, r3), c + 2);
  };
  constexpr size_t kBand = 16;  // one cache line of the output
  const size_t square_rows = rows / 4 * 4;
  const size_t square_columns = columns / 4 * 4;
  for (size_t top = 0; top < square_rows; top += kBand) {
    // Rows that lie pages apart are beyond the CPU's own prefetching.
    for (size_t r = top + kBand; r < std::min(top + 2 * kBand, rows) && columns <= 128; ++r)
      for (size_t c = 0; c < columns + kBand; c += kBand)
        __builtin_prefetch(from(r, std::min(c, columns - 1)));
    for (size_t c = 0; c < square_columns; c += 4)
      for (size_t r = top; r < std::min(top + kBand, square_rows); r += 4) copy_square(r, c);
  }
  for (size_t r = 0; r < rows; ++r)
    for (size_t c = r < square_rows ? square_columns : 0; c < columns; ++c)
      std::memcpy(to(r, c), from(r, c), 4);
}

void copy_strided(const uint8_t* source, const Shape& shape, const Shape& strides,
                  size_t element_bytes, uint8_t* out) {
  const int64_t count = element_count(shape);
  if (count == 0) return;
  std::vector<Axis> axes = simplest_axes(shape, strides);
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 1});
  const Axis rows = axes[axes.size() - 2];
  const Axis columns = axes.back();
  constexpr int64_t kBandRows = 64;
  const int64_t bands_per_plane = divide_up(rows.size, kBandRows);
  const int64_t bands = count / (rows.size * columns.size) * bands_per_plane;
  const int64_t band_elements = std::min(rows.size, kBandRows) * columns.size;
  parallel_ranges(
      bands, divide_up(kElementsPerTask, band_elements), [&](int64_t begin, int64_t end) {
        for (int64_t band = begin; band < end; ++band) {
          const int64_t plane = band / bands_per_plane;
          const int64_t top = band % bands_per_plane * kBandRows;
          int64_t offset = top * rows.stride;
          int64_t rest = plane;
          for (size_t i = axes.size() - 2; i-- > 0; rest /= axes[i].size)
            offset += rest % axes[i].size * axes[i].stride;
          copy_plane(source + offset * element_bytes,
                     {std::min(kBandRows, rows.size - top), rows.stride}, columns, element_bytes,
                     out + (plane * rows.size + top) * columns.size * element_bytes);
        }
      });
}

Tensor strided_view(const Tensor& storage, int64_t offset, Shape shape, Shape strides) {
  const DType dtype = storage.dtype();
  const size_t element_bytes = bits_of(dtype) / 8;
  const int64_t count = element_count(shape);
  if (count == 0) return {dtype, std::move(shape), Bytes()};
  if (element_bytes == 0) fail("{} values cannot be rearranged", dtype);
  bool inside = strides.size() == shape.size() && offset >= 0 && offset < storage.count();
  int64_t room = inside ? storage.count() - 1 - offset : 0;
  for (size_t i = 0; inside && i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    inside = strides[i] >= 0 && strides[i] <= room / (shape[i] - 1);
    if (inside) room -= strides[i] * (shape[i] - 1);
  }
  if (!inside)
    fail("a view of shape {} with strides {} at {} does not fit its {} stored elements",
         shape_text(shape), strides, offset, storage.count());
  if (count > std::max<int64_t>(storage.count(), 1 << 16) * limits::kExpansion)
    fail("a view of shape {} repeats its {} stored elements too often", shape_text(shape),
         storage.count());

  const std::vector<Axis> axes = simplest_axes(shape, strides);
  const bool contiguous = axes.empty() || (axes.size() == 1 && axes[0].stride == 1);
  if (contiguous && count == storage.count()) return storage.reshaped(std::move(shape));
  return Tensor::deferred(dtype, shape, [=] {
    const Bytes bytes = storage.bytes();
    if (contiguous) return bytes.slice(offset * element_bytes, count * element_bytes);
    const Buffer out(count * element_bytes);
    copy_strided(bytes.data() + offset * element_bytes, shape, strides, element_bytes, out.data());
    return out.share();
  });
}

Tensor permuted(const Tensor& tensor, const std::vector<int>& order) {
  const Shape old_strides = row_major_strides(tensor.shape());
  Shape shape;
  Shape strides;
  for (const int axis : order) {
    shape.push_back(tensor.shape().at(axis));
    strides.push_back(old_strides.at(axis));
  }
  const Tensor view = strided_view(tensor, 0, std::move(shape), std::move(strides));
  if (view.source_id() == tensor.source_id()) return view;
  return Tensor::deferred(view.dtype(), view.shape(),
                          Derivation{tensor, [view] { return view.bytes(); }, order});
}

}  // namespace snugfit
