#include "codec/error_feedback.h"

#include <algorithm>
#include <cmath>

#include "base/floats.h"
#include "codec/codecs.h"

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
        codec_(codec_of(encoding_.scheme)),
        first_row_(first_row),
        rows_(target.rows),
        columns_(target.columns),
        block_(columns_ / encoding_.scale_columns()),
        target_(columns_, rows_),
        error_(columns_, rows_),
        codes_(columns_ * rows_),
        wanted_(rows_) {
    const auto by_block = [&](const auto& table, auto& transposed) {
      for (int64_t b = 0; !table.empty() && b < encoding_.scale_columns(); ++b)
        for (int64_t i = 0; i < rows_; ++i) transposed.push_back(table[table_index(b, i)]);
    };
    by_block(encoded.scales, scales_);
    by_block(encoded.zeros, zeros_);
    by_block(encoded.offsets, offsets_);
    rows_per_palette_ = encoding_.layout.rows() / std::max<int64_t>(encoding_.palette_count(), 1);
    for (int64_t i = 0; i < rows_; ++i)
      for (int64_t j = 0; j < columns_; ++j) target_.row(j)[i] = target(i, j);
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
    Dense steps(block_, rows_);  // the decoded values, in units of their scale
    const std::vector<float> ones(rows_, 1);
    for (int64_t begin = 0; begin < columns_; begin += window) {
      const int64_t size = std::min(columns_ - begin, window);
      const Block own = h.row_range(begin, begin + size);
      multiply(own, error_.all(), gradient.all().row_range(0, size));
      for (int64_t first = begin; first < begin + size; first += block_) {
        Groups unscaled = groups_at(first);
        unscaled.scales = ones;
        unscaled.offsets = {};
        for (int64_t j = 0; j < block_; ++j)
          codec_.decode(encoding_, unscaled, &codes_[(first + j) * rows_],
                        {steps.row(j), ones.size()});
        multiply(own.column_range(first, first + block_), steps.all(),
                 response.all().row_range(0, size));
        for (int64_t i = 0; i < rows_; ++i)
          change[i] = refit_scale(first, i, steps, gradient.all().row_range(first - begin, size),
                                  response.all().row_range(first - begin, size));
        for (int64_t j = first; j < first + block_; ++j) update_error(j);
        for (int64_t j = 0; j < size; ++j)
          for (int64_t i = 0; i < rows_; ++i) gradient.row(j)[i] -= response.row(j)[i] * change[i];
      }
    }
  }

  void store(uint8_t* codes) const {
    for (int64_t i = 0; i < rows_; ++i)
      for (int64_t j = 0; j < columns_; ++j)
        codes[(first_row_ + i) * columns_ + j] = codes_[j * rows_ + i];
  }

 private:
  int64_t table_index(int64_t block, int64_t i) const {
    return encoded_.scales.size() == 1 ? 0 : (first_row_ + i) * encoding_.scale_columns() + block;
  }

  /// Each row's value for input j is a group of its own.
  Groups groups_at(int64_t j) const {
    const auto part = [&](const auto& table) {
      return table.empty() ? std::span(table) : std::span(table).subspan(j / block_ * rows_, rows_);
    };
    return {wanted_.size(),    part(scales_), part(zeros_),     part(offsets_),
            encoded_.palettes, first_row_,    rows_per_palette_};
  }

  void add_scaled(float factor, const float* __restrict from, float* __restrict to) const {
    for (int64_t i = 0; i < rows_; ++i) to[i] += factor * from[i];
  }

  /// Gives input j of each row the code nearest to `base + factor * pull`.
  void snap(int64_t j, const float* base, const float* pull, float factor) {
    for (int64_t i = 0; i < rows_; ++i) wanted_[i] = base[i] + factor * pull[i];
    codec_.nearest_codes(encoding_, groups_at(j), wanted_, &codes_[j * rows_]);
    update_error(j);
  }

  void update_error(int64_t j) {
    float* error = error_.row(j);
    codec_.decode(encoding_, groups_at(j), &codes_[j * rows_], {error, wanted_.size()});
    std::transform(target_.row(j), target_.row(j) + rows_, error, error, std::minus());
  }

  /// Returns by how much the scale changed.
  float refit_scale(int64_t first, int64_t i, const Dense& steps, Block gradient, Block response) {
    float slope = 0;
    float curvature = 0;
    for (int64_t j = 0; j < block_; ++j) {
      slope += steps.row(j)[i] * gradient(j, i);
      curvature += steps.row(j)[i] * response(j, i);
    }
    const float old = scales_[first / block_ * rows_ + i];
    const float scale = rounded_to(encoding_.table_type, old + slope / curvature);
    // A large scale was chosen to keep products finite, and no scale may change its sign.
    if (!(scale / old > 0.5F && scale / old < 2 && std::abs(scale) < 32)) return 0;
    scales_[first / block_ * rows_ + i] = encoded_.scales[table_index(first / block_, i)] = scale;
    return scale - old;
  }

  const Metric& metric_;
  Encoded& encoded_;
  const Encoding& encoding_;
  const Codec& codec_;
  const int64_t first_row_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t block_;  // the columns that share a scale
  Dense target_;
  Dense error_;
  std::vector<uint8_t> codes_;
  std::vector<float> wanted_;
  std::vector<float> scales_;  // as [block][row], like the next two
  std::vector<uint8_t> zeros_;
  std::vector<float> offsets_;
  int64_t rows_per_palette_;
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
