#include "codec/palette/block_scales.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "base/floats.h"
#include "codec/codecs.h"

namespace snugfit {
namespace {

/// The nearest scale that is stored as it is, is not zero, and keeps products with `reach` finite.
float storable_scale(const Encoding& encoding, double scale, float reach) {
  const double least = encoding.table_type == DType::Float16 ? 0x1p-24 : FLT_MIN;
  const double most =
      std::min<double>(largest_finite(encoding.table_type),
                       0.99 * largest_finite(encoding.decoded_type) / std::max(reach, 1.0F));
  return rounded_to(encoding.table_type, static_cast<float>(std::copysign(
                                             std::clamp(std::abs(scale), least, most), scale)));
}

/// Gives nearly the nearest entry by one look-up, which is close enough to compare scales.
class EntryFinder {
 public:
  explicit EntryFinder(std::span<const float> palette)
      : low_(palette.front()), gain_((kCells - 1) / std::max(palette.back() - low_, 1e-6F)) {
    size_t at = 0;
    for (size_t cell = 0; cell < entries_.size(); ++cell) {
      const float middle = low_ + (static_cast<float>(cell) + 0.5F) / gain_;
      while (at + 1 < palette.size() && palette[at] + palette[at + 1] < 2 * middle) ++at;
      entries_[cell] = palette[at];
    }
  }

  float operator()(float value) const {
    return entries_[static_cast<int>(
        std::min<float>(kCells - 1, std::max(0.0F, (value - low_) * gain_)))];
  }

 private:
  static constexpr int kCells = 2048;
  float low_;
  float gain_;
  std::array<float, kCells> entries_;
};

}  // namespace

void scale_blocks_by_peak(std::span<const float> values, int64_t first_row,
                          std::span<const float> /*importance*/, Encoded& encoded) {
  const Encoding& encoding = encoded.encoding;
  const int64_t size = encoding.layout.columns() / encoding.scale_columns();
  float* scale = &encoded.scales[first_row * encoding.scale_columns()];
  for (; !values.empty(); values = values.subspan(size)) {
    const Range range = range_of(values.first(size));
    const bool mirrors = encoding.table_form != TableForm::Plain && -range.low > range.high;
    *scale++ = storable_scale(encoding, mirrors ? range.low : std::abs(range.peak()), 1);
  }
}

void search_block_scales(std::span<const float> values, int64_t first_row,
                         std::span<const float> importance, Encoded& encoded) {
  // The error is jagged in the scale, over a span that shrinks as the entries move closer.
  constexpr std::array kSteps{0.0F, -1.0F, 1.0F, -2.0F, 2.0F, -3.0F, 3.0F};
  const Encoding& encoding = encoded.encoding;
  const float spacing = std::min(0.12F, 0.6F / static_cast<float>(encoding.levels()));
  const int64_t blocks = encoding.scale_columns();
  const int64_t size = encoding.layout.columns() / blocks;
  const EntryFinder nearest(encoded.palettes);
  const float reach = peak_of(encoded.palettes);
  const std::vector<float> ones(size, 1);
  for (int64_t block = first_row * blocks; !values.empty();
       values = values.subspan(size), ++block) {
    const float* weights = importance.empty()
                               ? ones.data()
                               : &importance_of_row(importance, encoding.layout,
                                                    block / blocks)[block % blocks * size];
    const float start = encoded.scales[block];
    float least_error = FLT_MAX;
    float best_factor = 1;
    for (const float step : kSteps) {
      const float factor = 1 + step * spacing;
      const float inverse = 1 / start / factor;
      float rr = 0;  // sums of products of residuals r and entries q, in units of the scale
      float rq = 0;
      float qq = FLT_MIN;
      for (int64_t i = 0; i < size; ++i) {
        const float q = nearest(values[i] * inverse);
        const float r = values[i] * inverse - q;
        rr += weights[i] * r * r;
        rq += weights[i] * r * q;
        qq += weights[i] * q * q;
      }
      // Least squares then moves the scale by rq / qq.
      const float error = (rr - rq * rq / qq) * factor * factor;
      if (!(error < least_error) || std::abs(rq) > qq / 2) continue;
      least_error = error;
      best_factor = factor * (1 + rq / qq);
    }
    encoded.scales[block] = storable_scale(encoding, double{start} * best_factor, reach);
  }
}

}  // namespace snugfit
