#include "codec/transcode.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "base/strided.h"
#include "codec/codec.h"

namespace snugfit {
namespace {

int middle_code(const WeightCodes& stored) {
  return Encoding{{stored.method, stored.bits}}.middle_code();
}

/// In matrix order.
std::vector<float> entries_of(const Tensor& table, const Layout& layout, int64_t rows,
                              int64_t columns) {
  return to_floats(permuted(refined(table, layout.table_shape(rows, columns)), layout.order()));
}

bool divides(const Tensor& table, const Layout& layout, int64_t rows, int64_t columns) {
  return std::ranges::equal(table.shape(), layout.table_shape(rows, columns),
                            [](int64_t own, int64_t finer) { return finer % own == 0; });
}

void transcode_grids(const WeightCodes& stored, std::span<uint8_t> codes, Encoded& encoded) {
  const Encoding& encoding = encoded.encoding;
  const auto entries = [&](const Tensor& table) {
    return entries_of(table, encoding.layout, encoding.scale_rows(), encoding.scale_columns());
  };
  encoded.scales = entries(stored.scales);
  const std::vector<float> zeros = entries(stored.zeros);
  const int shift = encoding.middle_code() - middle_code(stored);
  const size_t group_size = codes.size() / zeros.size();
  for (size_t i = 0; i < zeros.size(); ++i) {
    // A grid with a negative scale is the mirror image of one with a positive scale.
    const bool mirrors = encoded.scales[i] < 0 && encoding.table_form != TableForm::SignedScales;
    const int sign = mirrors ? -1 : 1;
    const int start = mirrors ? encoding.levels() - 1 - shift : shift;
    encoded.scales[i] *= static_cast<float>(sign);
    encoded.zeros.push_back(start + sign * static_cast<int>(zeros[i]));
    for (uint8_t& code : codes.subspan(i * group_size, group_size)) code = start + sign * code;
  }
  if (encoding.table_form == TableForm::FreeOffsets) encoded.offsets.resize(zeros.size());
}

/// Each palette comes out sorted, as those of our own encoder are.
void transcode_palettes(const WeightCodes& stored, std::span<uint8_t> codes, Encoded& encoded) {
  const Encoding& encoding = encoded.encoding;
  const Layout& layout = encoding.layout;
  float factor = 1;
  if (encoding.scale_count() > 0)
    encoded.scales = entries_of(stored.scales, layout, layout.rows(), encoding.scale_columns());
  else
    factor = to_floats(stored.scales).front();
  const std::vector<float> all = to_floats(stored.palettes);
  const size_t levels = size_t{1} << stored.bits;
  const size_t group_size = codes.size() / encoding.palette_count();
  for (const float number :
       entries_of(stored.palette_numbers, layout, encoding.palette_count(), 1)) {
    const auto entry = [&](size_t code) {
      return all[static_cast<size_t>(number) * levels + code] * factor;
    };
    std::vector<uint8_t> by_value(levels);
    std::iota(by_value.begin(), by_value.end(), 0);
    std::ranges::stable_sort(by_value, {}, entry);
    std::vector<uint8_t> new_codes(levels);
    for (size_t place = 0; place < levels; ++place) new_codes[by_value[place]] = place;
    for (size_t place = 0; std::cmp_less(place, encoding.levels()); ++place)
      encoded.palettes.push_back(entry(by_value[std::min(place, levels - 1)]));
    for (uint8_t& code : codes.first(group_size)) code = new_codes[code];
    codes = codes.subspan(group_size);
  }
  if (const float step = peak_of(encoded.palettes) / INT8_MAX;
      encoding.table_form == TableForm::BytePalette && step > 0)
    for (float& entry : encoded.palettes) entry = std::round(entry / step) * step;
}

bool is_finite(const Tensor& table) { return std::isfinite(peak_of(to_floats(table))); }

}  // namespace

std::optional<Scheme> scheme_of(const WeightCodes& stored, const Layout& layout) {
  Scheme scheme{stored.method, stored.bits};
  if (scheme.is_float()) return scheme;
  if (stored.is_rotated() && !stored.is_rotated_along(layout.in_axis())) return std::nullopt;
  if (scheme.has_palettes()) {
    if (const int64_t blocks = stored.scales.shape()[layout.in_axis()];
        blocks > 1 && stored.palette_numbers.count() == 1 &&
        divides(stored.scales, layout, layout.rows(), layout.inputs()))
      return Scheme{stored.method, stored.bits, Grouping::Block, layout.inputs() / blocks};
    if (!divides(stored.scales, layout, layout.rows(), 1) ||
        !divides(stored.palette_numbers, layout, layout.rows(), 1))
      return std::nullopt;
    scheme.channel_scales = stored.scales.count() > 1;
    if (stored.palette_numbers.count() > 1) {
      scheme.grouping = Grouping::Channels;
      scheme.group_size = layout.rows() / stored.palette_numbers.count();
    }
    return scheme;
  }
  if (!divides(stored.scales, layout, layout.rows(), layout.inputs())) return std::nullopt;
  if (const int64_t blocks = stored.scales.shape()[layout.in_axis()]; blocks > 1) {
    scheme.grouping = Grouping::Block;
    scheme.group_size = layout.inputs() / blocks;
  } else if (stored.scales.count() > 1) {
    scheme.grouping = Grouping::Channel;
  }
  const auto levels = static_cast<float>(1 << stored.bits);
  const auto middle = static_cast<float>(middle_code(stored));
  for (const float zero : to_floats(stored.zeros)) {
    if (!(zero >= 0 && zero < levels && zero == std::floor(zero))) return std::nullopt;
    scheme.asymmetric = scheme.asymmetric || zero != middle;
  }
  return scheme;
}

bool can_transcode(const WeightCodes& stored, const Encoding& encoding) {
  const Scheme& scheme = encoding.scheme;
  const Layout& layout = encoding.layout;
  const Scheme kind{stored.method};
  const bool same_codes =
      kind.codes() == scheme.codes() || (kind.is_ternary() && scheme.is_integer());
  if (!same_codes || stored.bits > scheme.bits || stored.codes.shape() != layout.shape() ||
      stored.is_rotated() != encoding.is_rotated)
    return false;
  const std::optional<Scheme> own = scheme_of(stored, layout);
  if (!own || !is_finite(stored.scales)) return false;
  if (scheme.has_palettes()) {
    // Rounding 256 entries to bytes would merge many of them.
    return !(encoding.table_form == TableForm::BytePalette && stored.bits == 8) &&
           is_finite(stored.palettes) &&
           divides(stored.scales, layout, std::max<int64_t>(encoding.scale_rows(), 1),
                   encoding.scale_columns()) &&
           divides(stored.palette_numbers, layout, encoding.palette_count(), 1);
  }
  const bool mirrors = encoding.table_form != TableForm::SignedScales &&
                       std::ranges::min(to_floats(stored.scales)) < 0;
  return divides(stored.scales, layout, encoding.scale_rows(), encoding.scale_columns()) &&
         (scheme.asymmetric || !(own->asymmetric || mirrors));
}

bool can_transcode(const Tensor& weight, const Encoding& encoding) {
  const std::optional<WeightCodes> stored = codes_of(weight);
  return stored && can_transcode(*stored, encoding);
}

Encoded transcode(const WeightCodes& stored, const Encoding& encoding) {
  const Buffer codes(stored.codes.count());
  std::ranges::copy(permuted(stored.codes, encoding.layout.order()).bytes().span(), codes.data());
  Encoded encoded{.encoding = encoding, .codes = codes.share()};
  if (encoding.scheme.has_palettes())
    transcode_palettes(stored, codes.as<uint8_t>(), encoded);
  else
    transcode_grids(stored, codes.as<uint8_t>(), encoded);
  round_to(encoding.table_type, encoded.scales);
  round_to(encoding.table_type, encoded.palettes);
  return encoded;
}

Tensor decode_on_demand(const Encoding& encoding, std::function<Encoded()> tables,
                        std::function<Bytes()> codes) {
  const Layout& layout = encoding.layout;
  const Tensor values = Tensor::deferred(encoding.decoded_type, layout.shape(), [=] {
    Encoded encoded = tables();
    encoded.codes = codes();
    return decode(std::move(encoded)).bytes();
  });
  return with_codes(values, [=] {
    const auto table = [&](const Shape& shape, auto pick) {
      return Tensor::deferred(DType::Float32, shape, [tables, pick] {
        return cast(pick(tables()), DType::Float32).bytes();
      });
    };
    const bool has_palettes = encoding.palette_count() > 0;
    Shape palette_shape = layout.table_shape(std::max<int64_t>(encoding.palette_count(), 1), 1);
    palette_shape.push_back(int64_t{1} << encoding.scheme.bits);
    WeightCodes stored = palette_codes(
        layout.to_storage_order(Tensor::deferred(DType::UInt8, {layout.count()}, codes),
                                layout.shape()),
        encoding.scheme.bits, table(palette_shape, [](const Encoded& encoded) {
          return float_tensor(DType::Float32, {std::ssize(encoded.palettes)}, encoded.palettes);
        }));
    stored.method = encoding.scheme.method;
    if (encoding.is_rotated)
      stored.rotated_stride = row_major_strides(layout.shape())[layout.in_axis()];
    if (encoding.scale_count() == 0) return stored;
    stored.scales = table(encoding.scale_shape(), std::mem_fn(&Encoded::scale_tensor));
    stored.zeros = has_palettes ? refined(stored.zeros, encoding.scale_shape())
                                : table(encoding.scale_shape(), std::mem_fn(&Encoded::zero_tensor));
    return stored;
  });
}

}  // namespace snugfit
