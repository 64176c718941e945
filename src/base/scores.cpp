#include "base/scores.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "base/cast.h"
#include "base/parallel.h"
#include "base/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "base/scores.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "base/simd_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

void exponentiate(std::span<const float> scores, float peak, float* out) {
  for_each_vector(scores.size(), [&](size_t i, auto part) HWY_ATTR {
    const auto shifted = hn::Sub(part.load(kFloats, scores.data() + i), hn::Set(kFloats, peak));
    // The clamp keeps masks, and the zeros of a short load, within the range that Exp takes.
    const auto clamped = hn::Clamp(shifted, hn::Set(kFloats, -110.0F), hn::Zero(kFloats));
    part.store(hn::Exp(kFloats, clamped), kFloats, out + i);
  });
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugfit {
namespace {

HWY_EXPORT(exponentiate);

using Row = std::span<const float>;

/// The index of the largest value, or -1 if the row has a NaN or has no finite largest value.
int64_t top_choice(Row row) {
  const int64_t top = std::ranges::max_element(row) - row.begin();
  const bool has_nan = std::ranges::any_of(row, [](float value) { return std::isnan(value); });
  return has_nan || !std::isfinite(row[top]) ? -1 : top;
}

/// Computes the divergence as log E[exp d] - E[d], where d is the change of each score. Unlike the
/// difference of two log-sums, that keeps its digits when the change is tiny.
ScoreSums compare_logits(Row p, Row q, float p_peak, float q_peak, std::vector<float>& weights) {
  constexpr double kSmallChange = 1e-2;
  constexpr double kLargestDrop = -100;  // so that a class which only the candidate masks is finite
  weights.resize(2 * p.size());
  HWY_DYNAMIC_DISPATCH(exponentiate)(p, p_peak, weights.data());
  HWY_DYNAMIC_DISPATCH(exponentiate)(q, q_peak, weights.data() + p.size());
  double total = 0;
  double growth = 0;  // of the total, from the reference to the candidate
  double change = 0;
  double depth = 0;
  int64_t classes = 0;
  for (size_t i = 0; i < p.size(); ++i) {
    const double weight = weights[i];
    const double below_peak = double{p[i]} - p_peak;
    classes += below_peak > kMaskedScore ? 1 : 0;
    if (weight == 0) {
      growth += weights[p.size() + i];
      continue;
    }
    const double d = std::max(double{q[i]} - q_peak - below_peak, kLargestDrop);
    total += weight;
    growth += std::abs(d) < kSmallChange ? weight * d * (1 + d / 2 * (1 + d / 3))
                                         : weights[p.size() + i] - weight;
    change += weight * d;
    depth += weight * below_peak;
  }
  return {std::max(0.0, std::log1p(growth / total) - change / total),
          std::max(0.0, depth / total + std::log(static_cast<double>(classes) / total)), 1};
}

/// The last two terms of each class make it notice a candidate that no longer sums to one.
ScoreSums compare_probabilities(Row p, Row q) {
  constexpr double kLeast = 1e-7;  // fp16 rounds smaller ones to zero
  ScoreSums sums{.rows = 1};
  int64_t classes = 0;
  for (size_t i = 0; i < p.size(); ++i) {
    const double expected = std::max<double>(p[i], kLeast);
    const double actual = std::max<double>(q[i], kLeast);
    if (expected != actual)
      sums.divergence += expected * std::log(expected / actual) - expected + actual;
    if (p[i] <= 0) continue;
    sums.information += p[i] * std::log(double{p[i]});
    ++classes;
  }
  // A row with one class left is certain, and says more than the classes that it kept suggest.
  sums.information += std::log(static_cast<double>(std::max<int64_t>(classes, 2)));
  return sums;
}

}  // namespace

ScoreSums& ScoreSums::operator+=(const ScoreSums& other) {
  divergence += other.divergence;
  information += other.information;
  rows += other.rows;
  changed_choices += other.changed_choices;
  return *this;
}

ScoreSums compare_scores(const Tensor& reference, const Tensor& candidate, bool are_probabilities) {
  if (reference.count() == 0) return {};
  const int64_t width = reference.rank() > 0 ? reference.shape().back() : 1;
  const int64_t rows = reference.count() / width;
  const int64_t grain = divide_up(kElementsPerTask, width);
  const FloatReader first(cast(reference, DType::Float32));
  const FloatReader second(cast(candidate, DType::Float32));
  std::vector<ScoreSums> parts(divide_up(rows, grain));
  parallel_ranges(rows, grain, [&](int64_t begin, int64_t end) {
    std::array<std::vector<float>, 3> scratch;
    for (int64_t row = begin; row < end; ++row) {
      const Row p = first.read(row * width, width, scratch[0]);
      const Row q = second.read(row * width, width, scratch[1]);
      const int64_t expected = top_choice(p);
      const int64_t actual = top_choice(q);
      if (expected < 0 || actual < 0 || (p[expected] <= kMaskedScore && q[actual] <= kMaskedScore))
        continue;
      ScoreSums sums = are_probabilities ? compare_probabilities(p, q)
                                         : compare_logits(p, q, p[expected], q[actual], scratch[2]);
      sums.changed_choices =
          p[actual] < p[expected] ? 1 : 0;  // either of two tied classes is right
      parts[begin / grain] += sums;
    }
  });
  ScoreSums total;
  for (const ScoreSums& part : parts) total += part;
  return total;
}

}  // namespace snugfit
#endif
