#include "optimize/statistics.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>

#include "base/floats.h"
#include "base/parallel.h"
#include "optimize/exact_values.h"

namespace snugfit {
namespace {

/// The least normal float16. A group that reaches it has no trouble with a float16 scale.
constexpr float kSmall = 0x1p-14F;

/// Infinite if any value is NaN or infinite.
float largest_magnitude(const FloatReader& values, int64_t count) {
  float peak = 0;
  std::mutex mutex;
  parallel_ranges(count, kElementsPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch;
    float found = 0;
    for (int64_t at = begin; at < end; at += kFloatsPerRun) {
      const float run = peak_of(values.read(at, std::min(kFloatsPerRun, end - at), scratch));
      found = std::isfinite(run) ? std::max(found, run) : INFINITY;
    }
    const std::scoped_lock lock(mutex);
    peak = std::max(peak, found);
  });
  return peak;
}

/// Finds the small groups of a weight without transposing it. Nearly every group is dismissed by
/// its first value, so this reads a small part of the weight. `Word` has the size of an element:
/// as integers, the magnitudes of any float type keep their order.
template <typename Word>
class SmallGroups {
 public:
  SmallGroups(const FloatReader& values, const Layout& layout, int64_t block)
      : values_(values), data_(values.address(0)), layout_(layout), block_(block) {
    narrow({&kSmall, 1}, values.dtype(), reinterpret_cast<uint8_t*>(&small_));
    const Shape strides = row_major_strides(layout.shape());
    row_stride_ = strides[layout.out_axis()];
    input_stride_ = strides[layout.in_axis()];
    for (int axis = 0; axis < std::ssize(strides); ++axis) {
      if (axis == layout.out_axis() || axis == layout.in_axis()) continue;
      for (const int64_t tap : Shape(taps_))
        for (int64_t i = 1; i < layout.shape()[axis]; ++i) taps_.push_back(tap + i * strides[axis]);
    }
  }

  /// Of the groups that are not all zeros.
  float least_peak() const {
    // The inner loop takes the shorter steps.
    std::pair outer{layout_.rows(), row_stride_};
    std::pair inner{layout_.inputs() / block_, input_stride_ * block_};
    if (input_stride_ > row_stride_) std::swap(outer, inner);
    float least = FLT_MAX;
    std::mutex mutex;
    parallel_ranges(
        outer.first, divide_up(kElementsPerTask, inner.first), [&](int64_t begin, int64_t end) {
          float found = FLT_MAX;
          for (int64_t i = begin; i < end; ++i)
            for (int64_t j = 0; j < inner.first; ++j)
              found = std::min(found, peak_if_small(i * outer.second + j * inner.second));
          const std::scoped_lock lock(mutex);
          least = std::min(least, found);
        });
    return least;
  }

 private:
  float peak_if_small(int64_t first) const {
    constexpr Word kMagnitudeBits = std::numeric_limits<Word>::max() >> 1;
    Word peak = 0;
    int64_t place = 0;
    for (int64_t input = 0; input < block_; ++input) {
      for (const int64_t tap : taps_) {
        const int64_t index = first + input * input_stride_ + tap;
        const Word magnitude = load_unaligned<Word>(data_ + index * sizeof(Word)) & kMagnitudeBits;
        if (magnitude >= small_) return FLT_MAX;
        if (magnitude > peak) place = index;
        peak = std::max(peak, magnitude);
      }
    }
    return peak == 0 ? FLT_MAX : std::abs(values_.at(place));
  }

  const FloatReader& values_;
  const uint8_t* data_;
  const Layout& layout_;
  int64_t block_;
  Word small_ = 0;
  int64_t row_stride_;
  int64_t input_stride_;
  Shape taps_{0};  // the offset of each tap of an input
};

float least_group_peak(const FloatReader& values, const Layout& layout, int64_t block) {
  switch (bits_of(values.dtype())) {
    case 16: return SmallGroups<uint16_t>(values, layout, block).least_peak();
    case 32: return SmallGroups<uint32_t>(values, layout, block).least_peak();
    default: return SmallGroups<uint64_t>(values, layout, block).least_peak();
  }
}

}  // namespace

Statistics statistics_of(const Constant& constant, int64_t block) {
  const Tensor& tensor = constant.values;
  if (tensor.count() == 0) return {.magnitudes = {0, FLT_MAX}};
  const FloatReader values(tensor);
  const float peak = largest_magnitude(values, tensor.count());
  Statistics result{std::isfinite(peak), {peak, FLT_MAX}};
  if (!result.finite) return result;
  if (const std::optional<Layout>& layout = constant.layout)
    result.magnitudes.least_group_peak =
        least_group_peak(values, *layout, block > 0 ? block : layout->inputs());
  if (tensor.rank() >= 2) result.exact_kind = recognize_exact_values(values, tensor.shape());
  return result;
}

bool is_finite(const Tensor& tensor) {
  return std::isfinite(largest_magnitude(FloatReader(tensor), tensor.count()));
}

const Statistics& StatisticsCache::of(WeightId constant, const Scheme& scheme) {
  const int64_t block = scheme.grouping == Grouping::Block ? scheme.group_size : 0;
  std::map<int64_t, Statistics>& known = statistics_[constant];
  if (!known.contains(block)) known[block] = statistics_of(model_->constants[constant], block);
  return known[block];
}

}  // namespace snugfit
