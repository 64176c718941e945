#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/floats.h"
#include "codec/matrix.h"

namespace snugfit {

/// Sorted, weighted values, with running sums that give the error of any run in constant time.
class Distribution {
 public:
  /// In ascending order of value.
  void add(double value, double weight);

  size_t size() const { return values_.size(); }
  double value(size_t i) const { return values_[i]; }
  /// The index of the first value above `bound`.
  size_t index_above(double bound) const;

  // Each is over the values in [begin, end).
  double weight(size_t begin, size_t end) const { return sums_[end].weight - sums_[begin].weight; }
  double sum(size_t begin, size_t end) const { return sums_[end].linear - sums_[begin].linear; }
  double mean(size_t begin, size_t end) const;
  /// The squared error of replacing them all by `center`.
  double error(size_t begin, size_t end, double center) const;

 private:
  struct Sums {
    double weight = 0;
    double linear = 0;
    double square = 0;
  };
  std::vector<double> values_;
  std::vector<Sums> sums_{Sums{}};
};

/// Sorts values into 65,536 ordered bins: their fp16 bit patterns, once they are moved into
/// fp16's best range. An fp16 weight gets a bin for each value, so nothing is approximated.
class Bins {
 public:
  static constexpr size_t kCount = 1 << 16;

  explicit Bins(Range range);

  /// Of each value divided by `scale`.
  void find(std::span<const float> values, float scale, std::vector<uint16_t>& bins) const;
  uint16_t find(float value) const;
  /// The middle of a bin.
  double value(uint16_t bin) const;

 private:
  float center_ = 0;
  float gain_ = 1;
};

/// Some rows of a matrix. If there are scales, each block of a row is divided by its own.
struct RowSet {
  const Matrix& matrix;
  int64_t begin;
  int64_t end;
  std::span<const float> scales;      ///< for all the matrix's rows
  std::span<const float> importance;  ///< as for `encode`

  int64_t blocks() const {
    return std::max<int64_t>(std::ssize(scales) / matrix.layout().rows(), 1);
  }
  /// Calls `visit(position, values, scale)` for pieces that have one scale. The position counts the
  /// matrix's values. If there is an importance, no piece spans two rows.
  template <typename Visit>
  void for_each_piece(int64_t first, int64_t last, const Visit& visit) const {
    const int64_t columns = matrix.layout().columns();
    const int64_t size = columns / blocks();
    matrix.for_each_run(first, last, [&](int64_t row, std::span<const float> values) {
      if (scales.empty() && importance.empty()) return visit(row * columns, values, 1.0F);
      for (int64_t at = row * columns; !values.empty(); at += size, values = values.subspan(size))
        visit(at, values.first(size), scales.empty() ? 1.0F : scales[at / size]);
    });
  }
};

struct Histogram {
  Bins bins;
  Distribution distribution;
};

/// A value counts by its importance and by the square of its scale, as its error does. With
/// `pin_zero`, zero outweighs all else if the rows are pruned or one is all zeros, so that a centre
/// lands on it.
Histogram build_histogram(const RowSet& rows, bool pin_zero);

}  // namespace snugfit
