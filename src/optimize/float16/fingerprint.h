#pragma once

#include <array>
#include <cstdint>

#include "base/tensor.h"

namespace snugfit {

/// A few numbers that stand for a tensor, so that every value of a run can be kept and compared
/// with those of later runs.
class Fingerprint {
 public:
  /// Entries at or below `mask_level` count for nothing.
  Fingerprint(const Tensor& tensor, float mask_level);

  int64_t count() const { return count_; }
  /// These two leave out masks, NaNs and infinities.
  float peak() const { return peak_; }
  double rms() const { return rms_; }
  /// An estimate of the relative L2 error of `other`, to within about 15% of itself. It is infinite
  /// if `other` has more NaNs or infinities, and 0 if the two have different sizes.
  double error_of(const Fingerprint& other) const;

 private:
  static constexpr int kSums = 32;

  /// Sums of the entries with random signs. A difference keeps its length in them, on average.
  std::array<float, kSums> sums_{};
  int64_t count_;
  int64_t non_finite_ = 0;
  double rms_ = 0;
  float peak_ = 0;
};

}  // namespace snugfit
