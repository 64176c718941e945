#include "verify/difference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "base/floats.h"
#include "codec/grid/grid_kernels.h"

namespace snugfit {
namespace {

/// Against a reference of zeros, the error is absolute.
double relative(double squared_error, double squared_reference) {
  return std::sqrt(squared_error / (squared_reference > 0 ? squared_reference : 1));
}

/// Not finite if any value is not.
float largest_difference(std::span<const float> a, std::span<const float> b,
                         std::vector<float>& scratch) {
  scratch.resize(a.size());
  std::ranges::transform(a, b, scratch.begin(), std::minus());
  return peak_of(scratch);
}

}  // namespace

void Difference::add(const Tensor& reference, const Tensor& candidate, const std::string& sample) {
  if (!is_broken(result_)) result_.first_broken_sample = sample;  // `result` clears it if none is
  if (!have_same_shape(reference, candidate)) {
    if (result_.shape_mismatch.empty())
      result_.shape_mismatch =
          fmt::format("{} in place of {}{}{}", shape_text(candidate.shape()),
                      shape_text(reference.shape()), sample.empty() ? "" : " for ", sample);
    return;
  }
  Sums own;
  const auto add_pair = [&](double expected, double actual) {
    // A mask of the lowest float becomes minus infinity in fp16, or the lowest fp16.
    if (reading_.masks.covers(expected) && reading_.masks.covers(actual)) return;
    if (!std::isfinite(expected) || !std::isfinite(actual)) {
      if (expected == actual || (std::isnan(expected) && std::isnan(actual))) return;
      ++(std::isfinite(actual) ? result_.lost_non_finite : result_.new_non_finite);
      return;
    }
    own = {own.error + (actual - expected) * (actual - expected),
           own.reference + expected * expected, own.candidate + actual * actual, own.count + 1};
    result_.max_difference = std::max(result_.max_difference, std::abs(actual - expected));
  };
  if (is_float(reference.dtype()) || is_float(candidate.dtype())) {
    const auto reader = [](const Tensor& t) {
      return FloatReader(is_float(t.dtype()) && bits_of(t.dtype()) <= 32 ? t
                                                                         : cast(t, DType::Float32));
    };
    const FloatReader first = reader(reference);
    const FloatReader second = reader(candidate);
    std::array<std::vector<float>, 3> scratch;
    for (int64_t at = 0; at < reference.count(); at += kFloatsPerRun) {
      const int64_t size = std::min(kFloatsPerRun, reference.count() - at);
      const std::span<const float> expected = first.read(at, size, scratch[0]);
      const std::span<const float> actual = second.read(at, size, scratch[1]);
      const float largest = largest_difference(expected, actual, scratch[2]);
      if (!std::isfinite(largest) ||
          (reading_.masks.level != 0 && peak_of(expected) >= std::abs(reading_.masks.level))) {
        for (int64_t i = 0; i < size; ++i) add_pair(expected[i], actual[i]);
        continue;
      }
      const ErrorSums sums = sum_errors(expected, actual);
      own = {own.error + sums.squared_error, own.reference + sums.squared_signal,
             own.candidate + sum_errors(actual, expected).squared_signal, own.count + size};
      result_.max_difference = std::max<double>(result_.max_difference, largest);
    }
    if (!sample.empty())
      count_decisions(first.read(0, reference.count(), scratch[0]),
                      second.read(0, reference.count(), scratch[1]), reference, sample);
  } else {
    const Shape expected = to_integers(reference);
    const Shape actual = to_integers(candidate);
    int64_t changed = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      add_pair(static_cast<double>(expected[i]), static_cast<double>(actual[i]));
      changed += expected[i] != actual[i] ? 1 : 0;
    }
    note_decisions(std::ssize(expected), changed, sample);
  }
  sums_ = {sums_.error + own.error, sums_.reference + own.reference,
           sums_.candidate + own.candidate, sums_.count + own.count};
  if (sample.empty() || own.count == 0) return;
  constexpr size_t kListed = 5;
  std::vector<SampleError>& worst = result_.worst_samples;
  worst.push_back({sample, relative(own.error, own.reference)});
  std::ranges::stable_sort(worst, std::greater(), &SampleError::error);
  worst.resize(std::min(worst.size(), kListed));
  result_.worst_sample = worst.front().sample;
  result_.worst_error = worst.front().error;
}

// A decision is the largest entry along the last axis or, where that has one entry, its sign.
void Difference::count_decisions(std::span<const float> reference, std::span<const float> candidate,
                                 const Tensor& shape_of, const std::string& sample) {
  if (reading_.holds_integers)
    return note_decisions(std::ssize(reference),
                          std::inner_product(reference.begin(), reference.end(), candidate.begin(),
                                             int64_t{0}, std::plus(), std::not_equal_to()),
                          sample);
  const int64_t width = shape_of.rank() > 0 ? shape_of.shape().back() : 1;
  const auto decision = [&](std::span<const float> row) -> int64_t {
    return width == 1 ? row[0] > 0 : std::ranges::max_element(row) - row.begin();
  };
  int64_t changed = 0;
  for (size_t at = 0; at < reference.size(); at += width)
    changed +=
        decision(reference.subspan(at, width)) != decision(candidate.subspan(at, width)) ? 1 : 0;
  note_decisions(std::ssize(reference) / std::max<int64_t>(width, 1), changed, sample);
}

void Difference::note_decisions(int64_t count, int64_t changed, const std::string& sample) {
  constexpr size_t kListed = 10;
  result_.decisions += count;
  result_.changed_decisions += changed;
  if (changed > 0 && result_.changed_samples.size() < kListed)
    result_.changed_samples.push_back(sample);
}

Comparison Difference::result() const {
  Comparison result = result_;
  if (!is_broken(result)) result.first_broken_sample.clear();
  if (sums_.count == 0 || !result.shape_mismatch.empty()) {
    result.error = result.max_difference = result.cosine = result.worst_error = NAN;
    result.worst_sample.clear();
    result.worst_samples.clear();
    return result;
  }
  result.error = relative(sums_.error, sums_.reference);
  if (result.error > 0) result.snr_db = -20 * std::log10(result.error);
  const double norms = std::sqrt(sums_.reference * sums_.candidate);
  result.cosine = norms > 0 ? (sums_.reference + sums_.candidate - sums_.error) / (2 * norms)
                  : sums_.error > 0 ? 0
                                    : 1;
  return result;
}

}  // namespace snugfit
