#include "codec/error_feedback.h"

#include <algorithm>
#include <cmath>

#include "base/floats.h"
#include "codec/search_schedule.h"

namespace snugfit {
namespace {

constexpr int64_t kWindow = 96;  // inputs whose mutual effects are applied one by one

/// Holds everything as [input][row], so that a step for one input runs along all the rows.
class Rounder {
 public:
  Rounder(const Metric& metric, Block target, int64_t first_row, Encoded& encoded)
      : metric_(metric),
        encoded_(encoded),
        encoding_(encoded.encoding),
        first_row_(first_row),
        rows_(target.rows),
        columns_(target.columns),
        block_(columns_ / encoding_.scale_columns()),
        target_(columns_, rows_),
        error_(columns_, rows_),
        steps_(columns_, rows_),
        scales_(encoding_.scale_columns(), rows_),
        lowest_(scales_),
        highest_(scales_) {
    for (int64_t i = 0; i < rows_; ++i) {
      for (int64_t j = 0; j < columns_; ++j) target_.row(j)[i] = target(i, j);
      for (int64_t b = 0; b < encoding_.scale_columns(); ++b)
        set_scale(b, i, encoded.scales.empty() ? 1 : encoded.scales[table_index(b, i)]);
    }
  }

  void feed_errors_forward() {
    const Block factor = metric_.factor.all();
    Dense ordered_error(columns_, rows_);
    Dense pull(kWindow, rows_);
    for (int64_t end = columns_; end > 0; end -= kWindow) {
      const int64_t begin = std::max<int64_t>(0, end - kWindow);
      if (end < columns_)
        multiply(factor.row_range(end, columns_).column_range(begin, end).transposed(),
                 ordered_error.all().row_range(end, columns_),
                 pull.all().row_range(0, end - begin));
      for (int64_t place = end - 1; place >= begin; --place) {
        const int64_t j = metric_.order[place];
        snap(j, target_.row(j), pull.row(place - begin), 1 / factor(place, place));
        std::copy_n(error_.row(j), rows_, ordered_error.row(place));
        for (int64_t later = begin; later < place; ++later)
          add_scaled(factor(place, later), error_.row(j), pull.row(later - begin));
      }
    }
  }

  /// Coordinate descent.
  void improve_codes() {
    const Block h = metric_.moments.all();
    Dense gradient(kWindow, rows_);
    std::vector<float> decoded(rows_);
    std::vector<float> before(rows_);
    for (int64_t begin = 0; begin < columns_; begin += kWindow) {
      const int64_t end = std::min(columns_, begin + kWindow);
      multiply(h.row_range(begin, end), error_.all(), gradient.all().row_range(0, end - begin));
      for (int64_t j = begin; j < end; ++j) {
        std::copy_n(error_.row(j), rows_, before.begin());
        std::transform(target_.row(j), target_.row(j) + rows_, before.begin(), decoded.begin(),
                       std::minus());
        snap(j, decoded.data(), gradient.row(j - begin), 1 / h(j, j));
        for (int64_t i = 0; i < rows_; ++i)
          if (const float change = error_.row(j)[i] - before[i]; change != 0)
            for (int64_t later = j + 1; later < end; ++later)
              gradient.row(later - begin)[i] += h(j, later) * change;
      }
    }
  }

  /// By least squares, one block at a time, with the codes held fixed.
  void refit_scales() {
    if (encoding_.scale_rows() < encoding_.layout.rows()) return;
    const Block h = metric_.moments.all();
    const int64_t window = round_up(kWindow, block_);
    Dense gradient(window, rows_);
    Dense response(window, rows_);
    std::vector<float> change(rows_);
    for (int64_t begin = 0; begin < columns_; begin += window) {
      const int64_t size = std::min(columns_ - begin, window);
      const Block own = h.row_range(begin, begin + size);
      multiply(own, error_.all(), gradient.all().row_range(0, size));
      for (int64_t first = begin; first < begin + size; first += block_) {
        multiply(own.column_range(first, first + block_),
                 steps_.all().row_range(first, first + block_), response.all().row_range(0, size));
        for (int64_t i = 0; i < rows_; ++i)
          change[i] = refit_scale(first, i, gradient.all().row_range(first - begin, size),
                                  response.all().row_range(first - begin, size));
        for (int64_t j = 0; j < size; ++j)
          for (int64_t i = 0; i < rows_; ++i) gradient.row(j)[i] -= response.row(j)[i] * change[i];
      }
    }
  }

  void store(uint8_t* codes) const {
    for (int64_t i = 0; i < rows_; ++i) {
      uint8_t* row = codes + (first_row_ + i) * columns_;
      const std::span<const float> entries = palette(i);
      for (int64_t j = 0; j < columns_; ++j) {
        const float step = steps_.row(j)[i];
        row[j] = static_cast<uint8_t>(
            entries.empty() ? static_cast<int>(step) + encoded_.zeros[table_index(j / block_, i)]
                            : std::ranges::lower_bound(entries, step) - entries.begin());
      }
    }
  }

 private:
  int64_t table_index(int64_t block, int64_t i) const {
    return encoding_.scale_rows() == 1 && encoding_.scale_columns() == 1
               ? 0
               : (first_row_ + i) * encoding_.scale_columns() + block;
  }

  /// Empty unless the scheme has palettes.
  std::span<const float> palette(int64_t i) const {
    if (encoded_.palettes.empty()) return {};
    const int64_t group = (first_row_ + i) * encoding_.palette_count() / encoding_.layout.rows();
    return std::span(encoded_.palettes).subspan(group * encoding_.levels(), encoding_.levels());
  }

  void set_scale(int64_t block, int64_t i, float scale) {
    scales_.row(block)[i] = scale;
    if (encoded_.palettes.empty())
      std::tie(lowest_.row(block)[i], highest_.row(block)[i]) =
          finite_steps(encoding_, scale, encoded_.zeros[table_index(block, i)]);
  }

  void add_scaled(float factor, const float* __restrict from, float* __restrict to) const {
    for (int64_t i = 0; i < rows_; ++i) to[i] += factor * from[i];
  }

  /// Gives input j of each row the step nearest to `base + factor * pull`.
  void snap(int64_t j, const float* base, const float* pull, float factor) {
    const float* scales = scales_.row(j / block_);
    const float* lowest = lowest_.row(j / block_);
    const float* highest = highest_.row(j / block_);
    float* __restrict steps = steps_.row(j);
    for (int64_t i = 0; i < rows_; ++i) steps[i] = (base[i] + factor * pull[i]) / scales[i];
    if (encoded_.palettes.empty()) {
      constexpr float kRounder =
          0x1.8p23F;  // adding it rounds to an integer, and vectorizes anywhere
      for (int64_t i = 0; i < rows_; ++i)
        steps[i] = (std::min(highest[i], std::max(lowest[i], steps[i])) + kRounder) - kRounder;
    } else {
      for (int64_t i = 0; i < rows_; ++i) steps[i] = nearest(palette(i), steps[i]);
    }
    for (int64_t i = 0; i < rows_; ++i) error_.row(j)[i] = target_.row(j)[i] - steps[i] * scales[i];
  }

  static float nearest(std::span<const float> entries, float value) {
    size_t at = 0;
    for (size_t half = entries.size() / 2; half > 0; half /= 2)
      at += 2 * value > entries[at + half - 1] + entries[at + half] ? half : 0;
    return entries[at];
  }

  /// Returns by how much the scale changed.
  float refit_scale(int64_t first, int64_t i, Block gradient, Block response) {
    float slope = 0;
    float curvature = 0;
    for (int64_t j = 0; j < block_; ++j) {
      slope += steps_.row(first + j)[i] * gradient(j, i);
      curvature += steps_.row(first + j)[i] * response(j, i);
    }
    const float old = scales_.row(first / block_)[i];
    const float scale = rounded_to(encoding_.table_type, old + slope / curvature);
    // A large scale was chosen to keep products finite, and no scale may change its sign.
    if (!(scale / old > 0.5F && scale / old < 2 && std::abs(scale) < 32)) return 0;
    set_scale(first / block_, i, encoded_.scales[table_index(first / block_, i)] = scale);
    for (int64_t j = first; j < first + block_; ++j)
      error_.row(j)[i] = target_.row(j)[i] - steps_.row(j)[i] * scale;
    return scale - old;
  }

  const Metric& metric_;
  Encoded& encoded_;
  const Encoding& encoding_;
  const int64_t first_row_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t block_;  // the columns that share a scale
  Dense target_;
  Dense error_;
  Dense steps_;  // decoded values, in units of their scale
  Dense scales_;
  Dense lowest_;
  Dense highest_;
};

}  // namespace

void round_with_feedback(const Metric& metric, Block target, int64_t first_row, bool refine,
                         Encoded& encoded, uint8_t* codes) {
  Rounder rounder(metric, target, first_row, encoded);
  rounder.feed_errors_forward();
  if (refine) {
    rounder.improve_codes();
    rounder.refit_scales();
    rounder.improve_codes();
  }
  rounder.store(codes);
}

}  // namespace snugfit
