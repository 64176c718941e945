#pragma once

#include <cstdint>

#include "base/tensor.h"

namespace snugfit {

/// A score this low has been masked. Models use -10,000, -1e9, the lowest float and minus infinity.
constexpr float kMaskedScore = -9000;

/// How two sets of scores over the same classes differ. Each field is a sum over rows.
struct ScoreSums {
  double divergence = 0;  ///< KL of the candidate from the reference, in nats
  /// KL of an even guess among the unmasked classes from the reference: how much the reference
  /// says.
  double information = 0;
  int64_t rows = 0;
  int64_t changed_choices = 0;

  ScoreSums& operator+=(const ScoreSums& other);
};

/// For float tensors of one shape, with the classes along the last axis. They hold logits or, with
/// `are_probabilities`, probabilities. Rows that the reference masks wholly, and rows with a NaN on
/// either side, are left out.
ScoreSums compare_scores(const Tensor& reference, const Tensor& candidate, bool are_probabilities);

}  // namespace snugfit
