#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// Where an array's masks begin. They are values such as -1e9, far beyond its ordinary ones.
struct MaskLevel {
  float level = 0;  ///< zero if it has none

  bool covers(double value) const { return level != 0 && value / level >= 1; }
};

/// How one array varies from case to case. A case is an item of a batch or, where the items differ
/// in shape or there is only one, a row of it. Masks, NaNs and infinities are left out.
struct Variation {
  /// `samples` has the array of each sample.
  explicit Variation(const std::vector<Tensor>& samples);

  int64_t values = 0;
  int64_t usable_values = 0;
  int64_t cases = 0;
  MaskLevel masks;
  double peak = 0;
  /// The largest change of one place between cases.
  double largest_change = 0;
  /// How far values lie from the mean of their place, as a share of their own size (root mean
  /// squares).
  double movement = 0;
  /// The same from the mean of all values, which leaves out only a common offset.
  double spread = 0;
};

/// How many of the values are not the one that most of them have, such as padding or a background.
/// All of them, if no value is that common.
int64_t count_uncommon_values(const std::vector<Tensor>& samples);

}  // namespace snugfit
