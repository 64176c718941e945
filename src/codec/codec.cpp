#include "codec/codec.h"

#include <algorithm>

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "codec/codecs.h"
#include "codec/grid/grid_kernels.h"
#include "codec/rotation.h"
#include "codec/transcode.h"

namespace snugfit {
namespace {

ErrorSums total_of(const std::vector<ErrorSums>& parts) {
  ErrorSums total;
  for (const ErrorSums& part : parts) total += part;
  return total;
}

}  // namespace

Groups groups_of(const Encoded& encoded, int64_t first_row, int64_t rows) {
  const Encoding& encoding = encoded.encoding;
  if (encoded.scales.size() == 1 && encoded.palettes.empty())
    return {1, encoded.scales, encoded.zeros, encoded.offsets};
  const int64_t columns = encoding.scale_columns();
  const auto part = [&](const auto& table) {
    return table.empty() ? std::span(table)
                         : std::span(table).subspan(first_row * columns, rows * columns);
  };
  return {static_cast<size_t>(rows * columns),
          part(encoded.scales),
          part(encoded.zeros),
          part(encoded.offsets),
          encoded.palettes,
          first_row * columns,
          encoding.layout.rows() * columns / std::max<int64_t>(encoding.palette_count(), 1)};
}

Encoded encode(const Tensor& weight, const Encoding& encoding, ErrorSums* error,
               std::span<const float> importance) {
  const Codec& codec = codec_of(encoding.scheme);
  if (const auto stored = codes_of(weight); stored && can_transcode(*stored, encoding)) {
    Encoded same = transcode(*stored, encoding);
    if (error != nullptr) *error = measure_error(weight, decode(same));
    return same;
  }
  const Matrix matrix(weight, encoding.layout);
  const Buffer codes(weight.count());
  Encoded encoded{.encoding = encoding, .codes = codes.share()};
  const bool has_codes = codec.fit_tables(matrix, importance, encoded, codes.data());
  if (has_codes && error == nullptr) return encoded;
  const int64_t columns = encoding.layout.columns();

  // Searching, rounding and measuring share one pass, while the rows are in the cache.
  const int64_t grain = matrix.rows_per_task();
  std::vector<ErrorSums> errors(divide_up(encoding.layout.rows(), grain));
  parallel_ranges(encoding.layout.rows(), grain, [&](int64_t begin, int64_t end) {
    std::vector<float> decoded;
    std::vector<float> turned;
    matrix.for_each_run(begin, end, [&](int64_t row, std::span<const float> values) {
      if (encoding.is_rotated) {
        turned.resize(values.size());
        rotate_blocks(values, turned.data());
        values = turned;
      }
      if (!has_codes) {
        codec.fit_rows(values, row, importance, encoded);
        codec.nearest_codes(encoding, groups_of(encoded, row, std::ssize(values) / columns), values,
                            codes.data() + row * columns);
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
  const int64_t columns = encoding.layout.columns();
  codec_of(encoding.scheme)
      .decode(encoding, groups_of(encoded, first_row, std::ssize(out) / columns),
              encoded.codes.data() + first_row * columns, out);
  if (!encoding.is_rotated) round_to(encoding.decoded_type, out);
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
                        if (encoded.encoding.is_rotated) rotate_blocks(values);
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
