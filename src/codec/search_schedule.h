#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "codec/encoding.h"

namespace snugfit {

/// The grids that the scale search tries for each group.
struct SearchSchedule {
  /// Of the smallest scale that clips nothing.
  std::vector<float> fractions;
  /// Then, from the best so far: a factor for its scale, and a shift of its zero code.
  std::vector<std::pair<float, float>> refinements;
};

SearchSchedule search_schedule(const Encoding& encoding, int64_t group_size);

/// The least and the greatest (code - zero) whose product with `scale` the decoded type can hold.
inline std::pair<float, float> finite_steps(const Encoding& encoding, float scale, int zero) {
  const auto low = static_cast<float>(-zero);
  const auto high = static_cast<float>(encoding.levels() - 1 - zero);
  if (std::abs(scale) < 256) return {low, high};
  const double limit = largest_finite(encoding.decoded_type);
  const auto reach = static_cast<float>(std::floor(limit / std::abs(scale)));
  return {std::max(low, -reach), std::min(high, reach)};
}

}  // namespace snugfit
