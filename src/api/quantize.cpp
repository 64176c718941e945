#include "api/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "codec/blockwise.h"
#include "codec/codec.h"
#include "codec/scheme_names.h"
#include "optimize/statistics.h"

namespace snugfit {
namespace {

/// Offset codes become signed in place: these bytes are new, and nothing else refers to them.
void subtract_in_place(ByteSpan codes, int middle) {
  auto* start = const_cast<uint8_t*>(codes.data());
  parallel_ranges(std::ssize(codes), 8 * kElementsPerTask, [&](int64_t begin, int64_t end) {
    constexpr int64_t kVector = 64;  // a fixed count, which compilers vectorize at any level
    const auto step = static_cast<uint8_t>(middle);
    uint8_t* at = start + begin;
    for (; at + kVector <= start + end; at += kVector)
      for (int64_t i = 0; i < kVector; ++i) at[i] -= step;
    for (; at < start + end; ++at) *at -= step;
  });
}

}  // namespace

Quantized quantize(const Tensor& weight, const std::string& scheme_name, bool absmean) {
  const Scheme scheme = parse_scheme(scheme_name);
  if (scheme.is_float()) fail("{} has no codes; cast the array instead", scheme);
  if (absmean && scheme != kTernary) fail("absmean goes only with the scheme \"ternary\"");
  if (!is_float(weight.dtype()) || weight.count() == 0 || weight.rank() == 0)
    fail("only float arrays with values can be quantized, not {} of shape {}", weight.dtype(),
         shape_text(weight.shape()));
  const bool is_vector = weight.rank() == 1;
  const Layout layout(is_vector ? Shape{1, weight.count()} : weight.shape(), 0, 1);
  const Tensor values(weight.dtype(), layout.shape(), weight.bytes());
  const Encoding encoding{.scheme = fit_groups(scheme, layout),
                          .layout = layout,
                          .table_form = absmean           ? TableForm::MeanMagnitude
                                        : scheme.bits < 8 ? TableForm::SignedScales
                                                          : TableForm::Plain};
  if (encoding.scheme != scheme && names_group_size(scheme_name))
    fail("{} does not divide the shape {}; try {}", scheme, shape_text(weight.shape()),
         encoding.scheme);
  if (!absmean && !is_finite(values))
    fail("the array holds NaN or infinity");  // the mean shows it too

  const Encoded encoded = encode(values, encoding);
  const bool palette = scheme.has_palettes();
  if (!palette) subtract_in_place(encoded.codes.span(), encoding.middle_code());
  Quantized result{format_as(encoding.scheme),
                   Tensor(palette ? DType::UInt8 : DType::Int8, weight.shape(), encoded.codes)};
  const Shape table = is_vector ? Shape{encoding.scale_count()} : encoding.scale_shape();
  if (!encoded.scales.empty()) result.scales = Tensor::of(DType::Float32, table, encoded.scales);
  if (scheme.asymmetric) {
    subtract_in_place(encoded.zeros, encoding.middle_code());
    result.zeros = Tensor::of(DType::Int8, table, encoded.zeros);
  }
  if (palette)
    result.palettes =
        Tensor::of(DType::Float32, {encoding.palette_count(), encoding.levels()}, encoded.palettes);
  return result;
}

Tensor dequantize(const Quantized& quantized) {
  Tensor values = quantized.codes;
  if (const auto& palettes = quantized.palettes) {
    const int64_t entries = palettes->rank() == 2 ? palettes->shape()[1] : 0;
    const Bytes codes = values.bytes();
    if (entries == 0 || values.rank() == 0 ||
        std::ranges::any_of(codes.span(), [&](uint8_t code) { return code >= entries; }))
      fail("the codes do not index palettes of shape {}", shape_text(palettes->shape()));
    Shape tables(values.rank() + 2, 1);
    tables[0] = palettes->shape()[0];
    tables[values.rank()] = entries;
    values = look_up(values, std::countr_zero(static_cast<uint64_t>(entries)),
                     palettes->reshaped(tables), 0);
  }
  return quantized.scales
             ? shift_and_scale(values, *quantized.scales, quantized.zeros, DType::Float32)
             : cast(values, DType::Float32);
}

Bytes signed_trits(const Tensor& trits) {
  if (is_float(trits.dtype()))
    for (const float value : to_floats(trits))
      if (value != std::trunc(value)) fail("the value {} is not a trit", value);
  return cast(trits, DType::Int8).bytes();
}

}  // namespace snugfit
