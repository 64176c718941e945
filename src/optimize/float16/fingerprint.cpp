#include "optimize/float16/fingerprint.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "base/cast.h"
#include "base/noise.h"

namespace snugfit {
namespace {

constexpr int64_t kRun = 1024;
/// Each run of entries takes its signs from another place in the table.
constexpr int64_t kPlaces = 8191;

const std::vector<float>& signs() {
  static const std::vector<float> table = [] {
    Noise noise(1);
    std::vector<float> values(kPlaces + kRun);
    for (float& value : values) value = noise.uniform() < 0.5F ? -1 : 1;
    return values;
  }();
  return table;
}

}  // namespace

Fingerprint::Fingerprint(const Tensor& tensor, float mask_level) : count_(tensor.count()) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  const FloatReader reader(cast(tensor, DType::Float32));
  std::vector<float> scratch;
  std::array<float, kSums> peaks{};
  std::array<double, kSums> squares{};
  for (int64_t at = 0; at < count_; at += kRun) {
    const std::span<const float> values = reader.read(at, std::min(kRun, count_ - at), scratch);
    const float* sign = signs().data() + (at / kRun * 1237) % kPlaces;
    // The loops over a row have a fixed length and no branches, so that they are vectorized.
    for (size_t first = 0; first < values.size(); first += kSums, sign += kSums) {
      std::array<float, kSums> row{};
      std::ranges::copy(values.subspan(first, std::min<size_t>(kSums, values.size() - first)),
                        row.begin());
      int non_finite = 0;
      for (float& value : row) {
        const float size = std::abs(value);
        non_finite += size <= kLargest ? 0 : 1;
        value = size <= kLargest ? value : 0;
        value = value > mask_level ? value : 0;
      }
      non_finite_ += non_finite;
      for (int i = 0; i < kSums; ++i) row[i] *= sign[i];
      for (int i = 0; i < kSums; ++i) {
        sums_[i] += row[i];
        squares[i] += double{row[i]} * row[i];
        const float size = std::abs(row[i]);
        peaks[i] = size > peaks[i] ? size : peaks[i];
      }
    }
  }
  peak_ = std::ranges::max(peaks);
  for (const double sum : squares) rms_ += sum;
  rms_ = std::sqrt(rms_ / static_cast<double>(std::max<int64_t>(count_, 1)));
}

double Fingerprint::error_of(const Fingerprint& other) const {
  if (other.count_ != count_) return 0;
  if (other.non_finite_ > non_finite_) return HUGE_VAL;
  double squares = 0;
  for (int i = 0; i < kSums; ++i) squares += std::pow(double{other.sums_[i]} - sums_[i], 2);
  if (!(squares > 0)) return 0;
  return std::sqrt(squares / static_cast<double>(count_)) / (rms_ > 0 ? rms_ : other.rms_);
}

}  // namespace snugfit
