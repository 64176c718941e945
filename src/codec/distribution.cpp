#include "codec/distribution.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>
#include <numeric>

#include "base/parallel.h"
#include "base/simd.h"
#include "codec/codecs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/distribution.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "base/simd_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

void find_bins(std::span<const float> values, float scale, float center, float gain,
               uint16_t* bins) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  const hn::Rebind<int16_t, Floats> words;
  const auto inverse = hn::Set(kFloats, 1 / scale);
  const auto limit = hn::Set(kFloats, 65504);
  for_each_vector(values.size(), [&](size_t i, auto part) HWY_ATTR {
    const auto x = hn::Mul(part.load(kFloats, values.data() + i), inverse);
    const auto moved = hn::Mul(hn::Sub(x, hn::Set(kFloats, center)), hn::Set(kFloats, gain));
    const auto bounded = hn::Min(hn::Max(moved, hn::Neg(limit)), limit);
    const auto bits = hn::BitCast(words, hn::DemoteTo(halves, bounded));
    // From sign and magnitude to an offset from the middle bin, where both zeros meet.
    const auto sign = hn::BroadcastSignBit(bits);
    const auto magnitude = hn::And(bits, hn::Set(words, 0x7FFF));
    const auto bin = hn::Xor(hn::Sub(hn::Xor(magnitude, sign), sign), hn::SignBit(words));
    part.store(bin, words, reinterpret_cast<int16_t*>(bins) + i);
  });
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugfit {
namespace {

HWY_EXPORT(find_bins);

struct Extent {
  Range range{FLT_MAX, -FLT_MAX};
  bool has_zero_row = false;

  void merge(const Extent& other) {
    range = {std::min(range.low, other.range.low), std::max(range.high, other.range.high)};
    has_zero_row = has_zero_row || other.has_zero_row;
  }
};

/// Runs `gather(begin, end)` on one share of the rows for each thread, and merges the results.
template <typename Gather, typename Merge>
void reduce_rows(const RowSet& rows, const Gather& gather, const Merge& merge) {
  const int64_t count = rows.end - rows.begin;
  const int64_t share = std::max(divide_up(count, thread_count()), 8 * rows.matrix.rows_per_task());
  std::mutex mutex;
  parallel_ranges(count, share, [&](int64_t begin, int64_t end) {
    auto result = gather(rows.begin + begin, rows.begin + end);
    const std::scoped_lock lock(mutex);
    merge(std::move(result));
  });
}

Extent extent_of(const RowSet& rows) {
  const int64_t columns = rows.matrix.layout().columns();
  const int64_t blocks = rows.blocks();
  const int64_t size = columns / blocks;
  const auto gather = [&](int64_t begin, int64_t end) {
    Extent extent;
    rows.matrix.for_each_run(begin, end, [&](int64_t row, std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(columns), ++row) {
        bool is_zero = true;
        for (int64_t block = 0; block < blocks; ++block) {
          const Range range = range_of(values.subspan(block * size, size));
          const float inverse = rows.scales.empty() ? 1 : 1 / rows.scales[row * blocks + block];
          const auto [low, high] = std::minmax({range.low * inverse, range.high * inverse});
          is_zero = is_zero && range.peak() == 0;
          extent.merge({{low, high}, is_zero && block + 1 == blocks});
        }
      }
    });
    return extent;
  };
  Extent total;
  reduce_rows(rows, gather, [&](const Extent& part) { total.merge(part); });
  return total;
}

/// Whole numbers, so that the order in which threads add them cannot matter.
std::vector<uint64_t> count_bins(const RowSet& rows, const Bins& bins) {
  const Layout& layout = rows.matrix.layout();
  const float largest_scale =
      rows.scales.empty() ? 1
                          : peak_of(rows.scales.subspan(rows.begin * rows.blocks(),
                                                        (rows.end - rows.begin) * rows.blocks()));
  const auto gather = [&](int64_t begin, int64_t end) {
    std::vector<uint64_t> counts(Bins::kCount);
    std::vector<uint16_t> found;
    rows.for_each_piece(begin, end, [&](int64_t at, std::span<const float> values, float scale) {
      const double share = scale / largest_scale;
      const uint64_t weight = 1 + static_cast<uint64_t>(share * share * 0xFFFFF);
      bins.find(values, scale, found);
      if (rows.importance.empty()) {
        for (const uint16_t bin : found) counts[bin] += weight;
        return;
      }
      const float* importance =
          &importance_of_row(rows.importance, layout, at / layout.columns())[at % layout.columns()];
      const auto finer = static_cast<float>(share * share * 0x1p30);
      for (size_t i = 0; i < found.size(); ++i)
        counts[found[i]] += 1 + static_cast<int64_t>(finer * importance[i]);
    });
    return counts;
  };
  std::vector<uint64_t> total;
  reduce_rows(rows, gather, [&](std::vector<uint64_t> part) {
    if (total.empty())
      total = std::move(part);
    else
      std::ranges::transform(total, part, total.begin(), std::plus());
  });
  return total;
}

/// Replaces each bin's middle by the first value seen in it, which makes a weight that has only a
/// few distinct values (an fp32 ternary one, say) come out exact.
void take_exact_values(const RowSet& rows, const Bins& bins, const std::vector<uint16_t>& occupied,
                       std::vector<double>& values) {
  std::vector<bool> seen(Bins::kCount);
  std::vector<uint16_t> found;
  size_t missing = occupied.size();
  const int64_t step = rows.matrix.rows_per_run();
  for (int64_t row = rows.begin; row < rows.end && missing > 0; row += step) {
    rows.for_each_piece(row, std::min(rows.end, row + step),
                        [&](int64_t, std::span<const float> piece, float scale) {
                          bins.find(piece, scale, found);
                          for (size_t i = 0; i < found.size() && missing > 0; ++i) {
                            if (seen[found[i]]) continue;
                            seen[found[i]] = true;
                            --missing;
                            const auto index =
                                std::ranges::lower_bound(occupied, found[i]) - occupied.begin();
                            // Zero's bin also takes what is too small for the others.
                            if (values[index] != 0) values[index] = piece[i] * (1 / scale);
                          }
                        });
  }
}

}  // namespace

void Distribution::add(double value, double weight) {
  values_.push_back(value);
  const Sums before = sums_.back();
  sums_.push_back({before.weight + weight, before.linear + weight * value,
                   before.square + weight * value * value});
}

size_t Distribution::index_above(double bound) const {
  return std::ranges::upper_bound(values_, bound) - values_.begin();
}

double Distribution::mean(size_t begin, size_t end) const {
  const double total = weight(begin, end);
  if (end - begin == 1 || total <= 0) return values_[begin];
  return std::clamp(sum(begin, end) / total, values_[begin], values_[end - 1]);
}

double Distribution::error(size_t begin, size_t end, double center) const {
  const double squares = sums_[end].square - sums_[begin].square;
  return squares + center * (center * weight(begin, end) - 2 * sum(begin, end));
}

Bins::Bins(Range range) {
  // Values that crowd together far from zero would share a few bins.
  if (range.low > range.high / 2 || range.high < range.low / 2) center_ = range.low;
  const float peak = Range{range.low - center_, range.high - center_}.peak();
  if (peak > 0) gain_ = std::ldexp(1.0F, std::min(15 - std::ilogb(peak), 126));
}

void Bins::find(std::span<const float> values, float scale, std::vector<uint16_t>& bins) const {
  bins.resize(values.size());
  HWY_DYNAMIC_DISPATCH(find_bins)(values, scale, center_, gain_, bins.data());
}

uint16_t Bins::find(float value) const {
  uint16_t bin = 0;
  HWY_DYNAMIC_DISPATCH(find_bins)({&value, 1}, 1, center_, gain_, &bin);
  return bin;
}

double Bins::value(uint16_t bin) const {
  const int offset = bin - static_cast<int>(kCount / 2);
  const auto magnitude =
      hwy::BitCastScalar<hwy::float16_t>(static_cast<uint16_t>(std::abs(offset)));
  return center_ + std::copysign(hwy::F32FromF16(magnitude), offset) / gain_;
}

Histogram build_histogram(const RowSet& rows, bool pin_zero) {
  const Extent extent = extent_of(rows);
  Histogram histogram{Bins(extent.range), {}};
  const std::vector<uint64_t> counts = count_bins(rows, histogram.bins);

  std::vector<uint16_t> occupied;
  std::vector<double> values;
  double total = 0;
  const uint16_t last = histogram.bins.find(extent.range.high);
  for (size_t bin = histogram.bins.find(extent.range.low); bin <= last; ++bin) {
    if (counts[bin] == 0) continue;
    occupied.push_back(bin);
    values.push_back(histogram.bins.value(bin));
    total += static_cast<double>(counts[bin]);
  }
  if (occupied.size() <= 256) take_exact_values(rows, histogram.bins, occupied, values);
  for (size_t i = 0; i < occupied.size(); ++i) {
    const auto weight = static_cast<double>(counts[occupied[i]]);
    const bool pinned = pin_zero && values[i] == 0 && (extent.has_zero_row || weight > total / 50);
    histogram.distribution.add(values[i], pinned ? 1000 * total : weight);
  }
  return histogram;
}

}  // namespace snugfit
#endif
