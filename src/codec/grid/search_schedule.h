#pragma once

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

}  // namespace snugfit
