#pragma once

#include <cmath>

#include "snugfit/results.h"

namespace snugfit {

/// Gives a result its verdict. A failure counts even where the rest of the outputs show nothing.
inline void conclude(VerifyResult& result, bool shows_something = true) {
  result.verdict = !result.failures.empty() ? Verdict::Failed
                   : shows_something        ? Verdict::Passed
                                            : Verdict::NothingShown;
  result.passed = result.verdict == Verdict::Passed;
}

inline bool is_measured(const Comparison& comparison) { return !std::isnan(comparison.error); }

/// The larger of two errors, or NaN if either could not be measured.
inline double larger_error(double a, double b) { return std::isnan(a) || a > b ? a : b; }

/// It is NaN if some shapes differ, or if there were no values at all. Empty arrays do not count.
inline double largest_error(const std::vector<Comparison>& comparisons) {
  double largest = NAN;
  for (const Comparison& comparison : comparisons) {
    if (!comparison.shape_mismatch.empty()) return NAN;
    largest = std::fmax(largest, comparison.error);
  }
  return largest;
}

}  // namespace snugfit
