#include "verify/variation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cast.h"
#include "base/floats.h"
#include "base/scores.h"

namespace snugfit {
namespace {

/// Enough for steady figures. More is read only while nothing has moved.
constexpr int64_t kEnoughValues = int64_t{1} << 22;
constexpr int64_t kEnoughCases = 8;

/// Masks are round numbers, to which a score may have been added.
bool is_mask(float value) {
  constexpr std::array kUsual{1e4F, 2e4F, 3e4F, 32768.0F, 5e4F, 65504.0F, 1e5F, 1e6F, 1e7F};
  return value < -0.99e8F ||
         std::ranges::any_of(
             kUsual, [&](float mask) { return std::abs(value + mask) < mask / 100; });
}

bool holds_usual_masks(const std::vector<Tensor>& samples) {
  constexpr float kLowestOrdinary = kMaskedScore / 10;
  int64_t masks = 0;
  int64_t others = 0;
  for (const Tensor& sample : samples) {
    if (!is_float(sample.dtype()) || (masks > 0 && others > kEnoughValues)) break;
    const std::vector<float> values = to_floats(sample);
    if (peak_of(values) < -kLowestOrdinary) {
      others += sample.count();
      continue;
    }
    for (const float value : values) {
      if (value < kLowestOrdinary && !is_mask(value)) return false;
      ++(value < kLowestOrdinary ? masks : others);
    }
  }
  return masks > 0 && others > 0;
}

/// Any other filler is one large value that recurs, and dwarfs all the others.
MaskLevel filler_level(const Tensor& sample) {
  constexpr float kLeastFiller = 100;
  constexpr float kLeastRatio = 10;
  if (!is_float(sample.dtype())) return {};
  const std::vector<float> values = to_floats(sample);
  const float peak = peak_of(values);
  if (!std::isfinite(peak) || peak < kLeastFiller) return {};
  const float filler = std::ranges::count(values, peak) > 0 ? peak : -peak;
  // fp16 holds a larger filler as its own largest value, or as infinity.
  const float level = std::min(0.99F * peak, -kMaskedScore);
  const auto is_ordinary = [&](float value) { return std::abs(value) * kLeastRatio < level; };
  const int64_t fillers = std::ranges::count(values, filler);
  const int64_t others = std::ranges::count_if(values, is_ordinary);
  // Where the others are all zeros, the filler is the signal.
  const bool others_vary = std::ranges::count(values, 0.0F) < others;
  if (fillers < 2 || !others_vary || fillers + others < sample.count()) return {};
  return {std::copysign(level, filler)};
}

/// The number of values in one case.
int64_t case_width(const std::vector<Tensor>& samples) {
  const Shape& first = samples.front().shape();
  const auto share_axes_from = [&](size_t axis) {
    return std::ranges::all_of(samples, [&](const Tensor& sample) {
      const Shape& shape = sample.shape();
      return shape.size() == first.size() &&
             std::equal(shape.begin() + axis, shape.end(), first.begin() + axis);
    });
  };
  if (first.size() < 2)
    return samples.size() > 1 && share_axes_from(0) ? samples.front().count() : 1;
  if (share_axes_from(1) && (samples.size() > 1 || first[0] > 1))
    return samples.front().count() / first[0];
  return share_axes_from(first.size() - 1) ? first.back() : 1;
}

/// Sums are kept from the first value, so that a large offset costs no digits.
struct Moments {
  double origin = 0;
  double sum = 0;
  double squares = 0;
  int64_t count = 0;

  /// Returns how far the value is from the first.
  double add(double value) {
    if (count++ == 0) origin = value;
    sum += value - origin;
    squares += (value - origin) * (value - origin);
    return std::abs(value - origin);
  }
  double squared_deviations() const {
    return count > 0 ? std::max(0.0, squares - sum * sum / static_cast<double>(count)) : 0;
  }
};

}  // namespace

Variation::Variation(const std::vector<Tensor>& all_samples) {
  std::vector<Tensor> samples;
  std::ranges::copy_if(all_samples, std::back_inserter(samples), [](const Tensor& sample) {
    return sample.count() > 0 && is_numeric(sample.dtype());
  });
  if (samples.empty()) return;
  masks = holds_usual_masks(samples) ? MaskLevel{kMaskedScore}
                                     : filler_level(std::ranges::max(samples, {}, &Tensor::count));
  const int64_t width = case_width(samples);
  for (const Tensor& sample : samples) values += sample.count();
  cases = values / width;

  // With one case there is nothing to compare a place with.
  std::vector<Moments> places(cases > 1 ? width : 0);
  Moments all;
  double squares = 0;
  int64_t cases_read = 0;
  for (const Tensor& sample : samples) {
    if (all.count > kEnoughValues && cases_read >= kEnoughCases && largest_change > 0) break;
    const std::vector<float> floats = to_floats(sample);
    for (int64_t start = 0; start < sample.count(); start += width, ++cases_read) {
      for (int64_t place = 0; place < width; ++place) {
        const double value = floats[start + place];
        if (!std::isfinite(value) || masks.covers(value)) continue;
        all.add(value);
        squares += value * value;
        peak = std::max(peak, std::abs(value));
        if (!places.empty()) largest_change = std::max(largest_change, places[place].add(value));
      }
    }
  }
  usable_values = all.count;
  if (squares == 0) return;
  double deviations = 0;
  for (const Moments& place : places) deviations += place.squared_deviations();
  movement = std::sqrt(deviations / squares);
  spread = std::sqrt(all.squared_deviations() / squares);
}

int64_t count_uncommon_values(const std::vector<Tensor>& samples) {
  // Boyer and Moore's vote finds the majority, if there is one.
  float leader = 0;
  int64_t lead = 0;
  int64_t total = 0;
  for (const Tensor& sample : samples) {
    total += sample.count();
    for (const float value : to_floats(sample)) {
      if (lead == 0) leader = value;
      lead += value == leader ? 1 : -1;
    }
  }
  int64_t common = 0;
  for (const Tensor& sample : samples) common += std::ranges::count(to_floats(sample), leader);
  return 2 * common > total ? total - common : total;
}

}  // namespace snugfit
