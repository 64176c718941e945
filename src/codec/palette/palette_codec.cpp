#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/floats.h"
#include "base/parallel.h"
#include "codec/codecs.h"
#include "codec/distribution.h"
#include "codec/palette/block_scales.h"
#include "codec/palette/kmeans.h"

namespace snugfit {
namespace {

std::vector<float> channel_scales(const Matrix& matrix, DType table_type) {
  const int64_t columns = matrix.layout().columns();
  const double least = table_type == DType::Float16 ? 0x1p-24 : FLT_MIN;
  std::vector<float> scales(matrix.layout().rows());
  parallel_ranges(std::ssize(scales), matrix.rows_per_task(), [&](int64_t begin, int64_t end) {
    matrix.for_each_run(begin, end, [&](int64_t row, std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(columns), ++row) {
        const auto channel = values.first(columns);
        // The floor keeps the entries of a nearly empty channel within fp16.
        const double mean = sum_of_magnitudes(channel) / static_cast<double>(columns);
        const double scale = std::max({mean, peak_of(channel) / 1024.0, least});
        scales[row] = static_cast<float>(std::min<double>(scale, largest_finite(table_type)));
      }
    });
  });
  round_to(table_type, scales);
  return scales;
}

void fill_palette(const Distribution& values, DType table_type, std::span<float> palette) {
  const std::vector<double> centers = kmeans(values, palette.size());
  std::ranges::copy(centers, palette.begin());
  const size_t above = values.index_above(0);
  const bool zero_is_pinned =
      above > 0 && values.value(above - 1) == 0 &&
      values.weight(above - 1, above) > 0.998 * values.weight(0, values.size());
  const auto used = palette.first(centers.size());
  if (zero_is_pinned) *std::ranges::min_element(used, {}, [](float x) { return std::abs(x); }) = 0;
  std::ranges::fill(palette.subspan(used.size()), used.back());
  round_to(table_type, palette);
}

void round_to_bytes(std::span<float> palette) {
  const float step = peak_of(palette) / INT8_MAX;
  if (step == 0) return;
  for (float& entry : palette) entry = std::round(entry / step) * step;
}

/// A channel with a large scale must not overflow with an entry that another channel needed.
void keep_products_finite(const Encoding& encoding, std::span<const float> palette,
                          std::span<float> scales) {
  const double most = largest_finite(encoding.decoded_type) / std::max<double>(peak_of(palette), 1);
  for (float& scale : scales)
    if (scale > most) scale = rounded_to(encoding.table_type, static_cast<float>(most * 0.999));
}

/// For each bin, the entry nearest to it.
std::vector<uint8_t> nearest_entries(const Bins& bins, std::span<const float> palette) {
  std::vector<uint8_t> entries(Bins::kCount);
  size_t begin = 0;
  size_t entry = 0;
  for (size_t next = 1; next < palette.size(); ++next) {
    if (palette[next] == palette[entry]) continue;
    const double border = (double{palette[entry]} + palette[next]) / 2;
    const uint16_t bin = bins.find(static_cast<float>(border));
    const size_t end = std::max<size_t>(begin, bins.value(bin) <= border ? bin + 1 : bin);
    std::ranges::fill(std::span(entries).subspan(begin, end - begin), entry);
    begin = end;
    entry = next;
  }
  std::ranges::fill(std::span(entries).subspan(begin), entry);
  return entries;
}

void assign_entries(const RowSet& rows, const Bins& bins, std::span<const float> palette,
                    uint8_t* codes) {
  const std::vector<uint8_t> entries = nearest_entries(bins, palette);
  parallel_ranges(
      rows.end - rows.begin, rows.matrix.rows_per_task(), [&](int64_t begin, int64_t end) {
        std::vector<uint16_t> found;
        rows.for_each_piece(rows.begin + begin, rows.begin + end,
                            [&](int64_t at, std::span<const float> values, float scale) {
                              bins.find(values, scale, found);
                              std::ranges::transform(
                                  found, codes + at,
                                  [table = entries.data()](uint16_t bin) { return table[bin]; });
                            });
      });
}

/// weight = scale * palette[code]. Each palette is sorted.
class PaletteCodec final : public Codec {
 public:
  TableSizes table_sizes(const Encoding& encoding) const override {
    const Scheme& scheme = encoding.scheme;
    const int64_t rows = encoding.layout.rows();
    return {scheme.channel_scales || has_blocks(encoding) ? rows : 0,
            scheme.grouping == Grouping::Channels ? rows / scheme.group_size : 1};
  }

  bool fit_tables(const Matrix& matrix, std::span<const float> importance, Encoded& encoded,
                  uint8_t* codes) const override {
    const Encoding& encoding = encoded.encoding;
    encoded.palettes.resize(encoding.palette_count() * encoding.levels());
    if (has_blocks(encoding)) {
      fit_under_blocks(matrix, importance, encoded);
      return false;
    }
    if (encoding.scheme.channel_scales)
      encoded.scales = channel_scales(matrix, encoding.table_type);
    const int64_t rows_per_palette = encoding.layout.rows() / encoding.palette_count();
    parallel_for(encoding.palette_count(), [&](int64_t group) {
      const RowSet rows{matrix, group * rows_per_palette, (group + 1) * rows_per_palette,
                        encoded.scales, importance};
      const auto palette =
          std::span(encoded.palettes).subspan(group * encoding.levels(), encoding.levels());
      const Bins bins = cluster(rows, encoding, palette);
      if (encoding.scheme.channel_scales)
        keep_products_finite(encoding, palette,
                             std::span(encoded.scales).subspan(rows.begin, rows_per_palette));
      assign_entries(rows, bins, palette, codes);
    });
    return true;
  }

  void fit_rows(std::span<const float> values, int64_t first_row, std::span<const float> importance,
                Encoded& encoded) const override {
    search_block_scales(values, first_row, importance, encoded);
  }

  bool settle_palette(const Encoding& encoding, std::span<float> palette) const override {
    round_to(encoding.table_type, palette);
    if (encoding.table_form == TableForm::BytePalette) round_to_bytes(palette);
    return std::ranges::is_sorted(palette);
  }

  void nearest_codes(const Encoding& encoding, const Groups& groups, std::span<const float> values,
                     uint8_t* codes) const override {
    const size_t levels = encoding.levels();
    for_each_value(groups, levels, values.size(), [&](size_t i, const float* palette, float scale) {
      const float value = values[i] / scale;
      size_t at = 0;
      for (size_t half = levels / 2; half > 0; half /= 2)
        at += 2 * value > palette[at + half - 1] + palette[at + half] ? half : 0;
      while (at > 0 && palette[at - 1] == palette[at]) --at;
      codes[i] = at;
    });
  }

  void decode(const Encoding& encoding, const Groups& groups, const uint8_t* codes,
              std::span<float> values) const override {
    for_each_value(groups, encoding.levels(), values.size(),
                   [=](size_t i, const float* palette, float scale) {
                     values[i] = palette[codes[i]] * scale;
                   });
  }

 private:
  static bool has_blocks(const Encoding& encoding) {
    return encoding.scheme.grouping == Grouping::Block;
  }

  static Bins cluster(const RowSet& rows, const Encoding& encoding, std::span<float> palette) {
    const Histogram histogram = build_histogram(rows, /*pin_zero=*/true);
    fill_palette(histogram.distribution, encoding.table_type, palette);
    if (encoding.table_form == TableForm::BytePalette) round_to_bytes(palette);
    return histogram.bins;
  }

  /// Fits the palette to the blocks' peaks, the scales to that palette, and the palette again.
  static void fit_under_blocks(const Matrix& matrix, std::span<const float> importance,
                               Encoded& encoded) {
    const int64_t row_count = matrix.layout().rows();
    encoded.scales.resize(encoded.encoding.scale_count());
    const RowSet rows{matrix, 0, row_count, encoded.scales, importance};
    for (const auto fit_scales : {scale_blocks_by_peak, search_block_scales}) {
      parallel_ranges(row_count, matrix.rows_per_task(), [&](int64_t begin, int64_t end) {
        matrix.for_each_run(begin, end, [&](int64_t row, std::span<const float> values) {
          fit_scales(values, row, importance, encoded);
        });
      });
      cluster(rows, encoded.encoding, encoded.palettes);
    }
  }

  template <typename Visit>
  static void for_each_value(const Groups& groups, size_t levels, size_t count,
                             const Visit& visit) {
    const size_t size = count / groups.count;
    const float* palette = &groups.palettes[groups.first / groups.groups_per_palette * levels];
    int64_t uses = groups.first % groups.groups_per_palette;
    for (size_t group = 0; group < groups.count; ++group) {
      const float scale = groups.scales.empty() ? 1.0F : groups.scales[group];
      for (size_t i = group * size; i < (group + 1) * size; ++i) visit(i, palette, scale);
      if (++uses < groups.groups_per_palette) continue;
      palette += levels;
      uses = 0;
    }
  }
};

}  // namespace

const Codec& palette_codec() {
  static const PaletteCodec codec;
  return codec;
}

}  // namespace snugfit
