#pragma once

#include <span>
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
/// are then improved, the rows' scales and offsets are refitted, and the codes are improved again.
void round_with_feedback(const Metric& metric, Block target, int64_t first_row, bool refine,
                         Encoded& encoded, uint8_t* codes);

/// Moves the entries of each palette toward those of least cost, with the codes held fixed. There
/// is a metric for each equal run of rows.
void refit_palettes(std::span<const Metric> metrics, Block target, Encoded& encoded);

}  // namespace snugfit
