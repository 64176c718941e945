#pragma once

#include <vector>

#include "base/linear_algebra.h"
#include "codec/encoding.h"

namespace snugfit {

/// The cost of an error e in a row of weights is e H eᵀ, where H is `moments`.
struct Metric {
  Dense moments;
  Dense factor;                ///< the Cholesky factor of H, with its columns in `order`
  std::vector<int64_t> order;  ///< from the least energetic input to the most
};

/// Chooses the codes of some rows, from `first_row` on, on the tables of `encoded`. Each input's
/// rounding error is made up for by the inputs still to come (GPTQ). With `refine`, single codes
/// are then improved, the rows' scales are refitted, and the codes are improved again.
void round_with_feedback(const Metric& metric, Block target, int64_t first_row, bool refine,
                         Encoded& encoded, uint8_t* codes);

}  // namespace snugfit
