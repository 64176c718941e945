#include "codec/codec.h"

#include <algorithm>

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "codec/grid_kernels.h"
#include "codec/palette.h"
#include "codec/tensor_grid.h"
#include "codec/transcode.h"

namespace snugfit {
namespace {

/// The entries of a table of scales or zeros that cover `size` values from `first_row` on.
template <typename Table>
auto covering(Table& table, const Encoding& encoding, int64_t first_row, size_t size) {
  if (table.empty() || encoding.scheme.grouping == Grouping::Tensor) return std::span(table);
  const int64_t rows = static_cast<int64_t>(size) / encoding.layout.columns();
  return std::span(table).subspan(first_row * encoding.scale_columns(),
                                  rows * encoding.scale_columns());
}

void expand_palettes(const Encoded& encoded, int64_t row, std::span<float> out) {
  const Encoding& encoding = encoded.encoding;
  const int64_t columns = encoding.layout.columns();
  const int64_t rows_per_palette = encoding.layout.rows() / encoding.palette_count();
  for (; !out.empty(); out = out.subspan(columns), ++row) {
    const float* palette = encoded.palettes.data() + row / rows_per_palette * encoding.levels();
    const float scale = encoded.scales.empty() ? 1.0F : encoded.scales[row];
    std::ranges::transform(encoded.codes.span().subspan(row * columns, columns), out.begin(),
                           [=](uint8_t code) { return palette[code] * scale; });
  }
}

ErrorSums total_of(const std::vector<ErrorSums>& parts) {
  ErrorSums total;
  for (const ErrorSums& part : parts) total += part;
  return total;
}

}  // namespace

Encoded encode(const Tensor& weight, const Encoding& encoding, ErrorSums* error,
               std::span<const float> importance) {
  const Method method = encoding.scheme.method;
  expect(method != Method::Float, "a scheme that has codes");
  if (const auto stored = codes_of(weight); stored && can_transcode(*stored, encoding)) {
    Encoded same = transcode(*stored, encoding);
    if (error != nullptr) *error = measure_error(weight, decode(same));
    return same;
  }
  const Matrix matrix(weight, encoding.layout);
  const Buffer codes(weight.count());
  Encoded encoded{.encoding = encoding, .codes = codes.share()};
  const bool one_grid = encoding.scheme.grouping == Grouping::Tensor;
  if (method == Method::Palette) {
    encode_palettes(matrix, encoded, codes.data());
    if (error == nullptr) return encoded;
  } else {
    const Grid grid = one_grid ? fit_tensor_grid(matrix, encoding) : Grid{};
    encoded.scales.assign(encoding.scale_count(), grid.scale);
    encoded.zeros.assign(encoding.scale_count(), grid.zero);
    if (encoding.free_offsets) encoded.offsets.resize(encoding.scale_count());
  }

  // Searching, rounding and measuring share one pass, while the rows are in the cache.
  const int64_t grain = matrix.rows_per_task();
  std::vector<ErrorSums> errors(divide_up(encoding.layout.rows(), grain));
  parallel_ranges(encoding.layout.rows(), grain, [&](int64_t begin, int64_t end) {
    std::vector<float> decoded;
    matrix.for_each_run(begin, end, [&](int64_t row, std::span<const float> values) {
      if (method != Method::Palette) {
        const auto scales = covering(encoded.scales, encoding, row, values.size());
        const auto zeros = covering(encoded.zeros, encoding, row, values.size());
        const auto offsets = covering(encoded.offsets, encoding, row, values.size());
        if (!one_grid) search_grids(encoding, values, importance, scales, zeros, offsets);
        round_to_grids(encoding, values, scales, zeros, offsets,
                       codes.data() + row * encoding.layout.columns());
      }
      if (error == nullptr) return;
      decoded.resize(values.size());
      decode_rows(encoded, row, decoded);
      errors[begin / grain] += sum_errors(values, decoded);
    });
  });
  if (error != nullptr) *error = total_of(errors);
  return encoded;
}

void decode_rows(const Encoded& encoded, int64_t first_row, std::span<float> out) {
  const Encoding& encoding = encoded.encoding;
  if (encoding.scheme.method == Method::Palette)
    expand_palettes(encoded, first_row, out);
  else
    expand_grids(encoded.codes.data() + first_row * encoding.layout.columns(),
                 covering(encoded.scales, encoding, first_row, out.size()),
                 covering(encoded.zeros, encoding, first_row, out.size()),
                 covering(encoded.offsets, encoding, first_row, out.size()), out);
  round_to(encoding.decoded_type, out);
}

Tensor decode(Encoded encoded) {
  const Layout layout = encoded.encoding.layout;
  const DType dtype = encoded.encoding.decoded_type;
  const auto expand = [encoded = std::move(encoded), layout, dtype] {
    const Buffer out(bytes_for(dtype, layout.count()));
    const int64_t columns = layout.columns();
    const int64_t step = divide_up(kFloatsPerRun, columns);
    parallel_ranges(layout.rows(), divide_up(kElementsPerTask, columns),
                    [&](int64_t begin, int64_t end) {
                      std::vector<float> values;
                      for (int64_t row = begin; row < end; row += step) {
                        values.resize(std::min(step, end - row) * columns);
                        decode_rows(encoded, row, values);
                        narrow(values, dtype, out.data() + bytes_for(dtype, row * columns));
                      }
                    });
    return out.share();
  };
  return layout.to_storage_order(Tensor::deferred(dtype, {layout.count()}, expand), layout.shape());
}

ErrorSums measure_error(const Tensor& source, const Tensor& other) {
  expect(source.count() == other.count(), "tensors of one size to compare");
  const auto floats = [](const Tensor& t) {
    return is_float(t.dtype()) ? t : cast(t, DType::Float32);
  };
  const FloatReader a(floats(source));
  const FloatReader b(floats(other));
  std::vector<ErrorSums> errors(divide_up(source.count(), kElementsPerTask));
  parallel_ranges(source.count(), kElementsPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> a_scratch;
    std::vector<float> b_scratch;
    for (int64_t at = begin; at < end; at += kFloatsPerRun) {
      const int64_t size = std::min(kFloatsPerRun, end - at);
      errors[begin / kElementsPerTask] +=
          sum_errors(a.read(at, size, a_scratch), b.read(at, size, b_scratch));
    }
  });
  return total_of(errors);
}

}  // namespace snugfit
