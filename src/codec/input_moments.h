#pragma once

#include <optional>
#include <vector>

#include "base/linear_algebra.h"

namespace snugfit {

/// What a layer's inputs look like: as the compressed layers before it produce them, and by how
/// much the float model's differ from those (the drift).
class InputMoments {
 public:
  InputMoments(int64_t columns, bool has_drift);

  /// One row for each case. It uses `inputs` as scratch. `drift` is ignored if there is none.
  void add(Block inputs, Block drift);

  int64_t columns() const { return static_cast<int64_t>(origin_.size()); }
  int64_t cases() const { return cases_; }
  bool has_drift() const { return cross_.has_value(); }
  double mean(int64_t column) const {
    return origin_[column] + sums_[column] / static_cast<double>(cases_);
  }
  double mean_drift(int64_t column) const {
    return drift_sums_[column] / static_cast<double>(cases_);
  }
  /// The mean of x xᵀ, about the inputs' mean or about zero.
  Dense second_moments(bool centered) const;
  /// The mean of x driftᵀ, likewise.
  Dense drift_moments(bool centered) const;

 private:
  // Sums are taken about the first rows' mean, so that centring them later cancels little.
  std::vector<float> origin_;
  std::vector<double> sums_;
  std::vector<double> drift_sums_;
  Dense products_;
  std::optional<Dense> cross_;
  int64_t cases_ = 0;
};

}  // namespace snugfit
