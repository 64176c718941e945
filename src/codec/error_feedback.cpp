#include "codec/error_feedback.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/floats.h"
#include "codec/codecs.h"

namespace snugfit {
namespace {

constexpr int64_t kWindow = 96;  // inputs whose mutual effects are applied one by one

enum class Table : uint8_t { Scales, Offsets };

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
    Dense pull(columns_, rows_);
    round_places(0, columns_, pull);
  }

  /// Improves single codes by coordinate descent.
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

  /// Refits the scales or the offsets by least squares, one block at a time, with the codes fixed.
  void refit(Table table) {
    if (encoding_.scale_rows() < encoding_.layout.rows()) return;
    if (table == Table::Offsets && offsets_.empty()) return;
    const Block h = metric_.moments.all();
    const int64_t window = std::min(columns_, round_up(kWindow, block_));
    Dense gradient(window, rows_);
    Dense response(window, rows_);
    Dense steps(block_, rows_);  // how the decoded values change with the table's entry
    std::ranges::fill(steps.values, 1);
    const std::vector<float> ones(rows_, 1);
    std::vector<float> slope(rows_);
    std::vector<float> curvature(rows_);
    std::vector<float> change(rows_);
    for (int64_t begin = 0; begin < columns_; begin += window) {
      const int64_t size = std::min(columns_ - begin, window);
      const Block own = h.row_range(begin, begin + size);
      multiply(own, error_.all(), gradient.all().row_range(0, size));
      for (int64_t first = begin; first < begin + size; first += block_) {
        Groups unscaled = groups_at(first);
        unscaled.scales = ones;
        unscaled.offsets = {};
        for (int64_t j = 0; table == Table::Scales && j < block_; ++j)
          codec_.decode(encoding_, unscaled, &codes_[(first + j) * rows_],
                        {steps.row(j), ones.size()});
        multiply(own.column_range(first, first + block_), steps.all(),
                 response.all().row_range(0, size));
        std::ranges::fill(slope, 0);
        std::ranges::fill(curvature, 0);
        for (int64_t j = 0; j < block_; ++j) {
          add_products(steps.row(j), gradient.row(first - begin + j), slope.data());
          add_products(steps.row(j), response.row(first - begin + j), curvature.data());
        }
        for (int64_t i = 0; i < rows_; ++i)
          change[i] = -move_entry(table, first / block_, i, slope[i] / curvature[i]);
        for (int64_t j = first; j < first + block_; ++j) update_error(j);
        for (int64_t j = 0; j < size; ++j)
          add_products(response.row(j), change.data(), gradient.row(j));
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

  void add_products(const float* a, const float* b, float* __restrict to) const {
    for (int64_t i = 0; i < rows_; ++i) to[i] += a[i] * b[i];
  }

  /// Rounds the inputs at these places of the order, the last first. Each one's row of `pull` holds
  /// the pull of the errors so far, and is then replaced by its own error. Halving the range makes
  /// nearly all the work matrix products.
  void round_places(int64_t begin, int64_t end, Dense& pull) {
    constexpr int64_t kShortRange = 12;
    const Block factor = metric_.factor.all();
    if (end - begin > kShortRange) {
      const int64_t middle = begin + round_up((end - begin) / 2, kShortRange / 2);
      round_places(middle, end, pull);
      multiply(factor.row_range(middle, end).column_range(begin, middle).transposed(),
               pull.all().row_range(middle, end), pull.all().row_range(begin, middle), 1, 1);
      round_places(begin, middle, pull);
      return;
    }
    for (int64_t place = end - 1; place >= begin; --place) {
      const int64_t j = metric_.order[place];
      snap(j, target_.row(j), pull.row(place), 1 / factor(place, place));
      std::copy_n(error_.row(j), rows_, pull.row(place));
      for (int64_t later = begin; later < place; ++later)
        add_scaled(factor(place, later), error_.row(j), pull.row(later));
    }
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

  /// Returns by how much the entry moved, which is not at all if the move is unsafe.
  float move_entry(Table table, int64_t block, int64_t i, float wanted) {
    // A large scale was chosen to keep products finite.
    const float scale = std::abs(scales_[block * rows_ + i]);
    float& entry = (table == Table::Scales ? scales_ : offsets_)[block * rows_ + i];
    const float moved = rounded_to(encoding_.table_type, entry + wanted);
    // No scale may change its sign, and a grid with no offset keeps its exact zero.
    const bool is_safe = table == Table::Scales ? moved / entry > 0.5F && moved / entry < 2
                                                : entry != 0 && std::abs(wanted) < scale;
    if (!is_safe || scale >= 16) return 0;
    (table == Table::Scales ? encoded_.scales : encoded_.offsets)[table_index(block, i)] = moved;
    const float old = std::exchange(entry, moved);
    return moved - old;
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
    rounder.refit(Table::Scales);
    rounder.refit(Table::Offsets);
    rounder.improve_codes();
  }
  rounder.store(codes);
}

}  // namespace snugfit
