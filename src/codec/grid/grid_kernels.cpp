#include "codec/grid/grid_kernels.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "base/floats.h"
#include "base/simd.h"
#include "base/strided.h"
#include "codec/grid/search_schedule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/grid/grid_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "base/simd_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

using V = hn::Vec<Floats>;

HWY_INLINE V all(float value) { return hn::Set(kFloats, value); }

HWY_INLINE V round_between(V x, V low, V high) { return hn::Round(hn::Min(hn::Max(x, low), high)); }

HWY_INLINE V through_half(V x) {
  return hn::PromoteTo(kFloats, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x));
}

/// The nearest positive, finite scale of the table's type.
HWY_INLINE V storable_scale(V scale, bool half) {
  if (!half) return hn::Min(hn::Max(scale, all(FLT_MIN)), all(FLT_MAX));
  return through_half(hn::Min(hn::Max(scale, all(0x1p-24F)), all(65504)));
}

/// Searches one group in each lane. Each lane's sums then run in one order at any vector width,
/// and with no fused multiply-add they are the same on every CPU.
class LaneSearch {
 public:
  LaneSearch(const Encoding& encoding, const float* tile, const float* weights, size_t group_size)
      : tile_(tile),
        weights_(weights),
        group_size_(group_size),
        half_(encoding.table_type == DType::Float16),
        top_code_(static_cast<float>(encoding.levels() - 1)) {
    V low = all(0);
    V high = all(0);
    for (size_t i = 0; i < group_size_; ++i) {
      low = hn::Min(low, value(i));
      high = hn::Max(high, value(i));
    }
    const V top = all(top_code_);
    if (encoding.scheme.asymmetric) {
      full_scale_ = storable_above(hn::Sub(hn::Div(high, top), hn::Div(low, top)));
      zero_ = round_between(hn::Div(hn::Neg(low), full_scale_), all(0), top);
    } else {
      // A mirrored grid is searched with a positive scale; `store` negates it.
      const V middle = all(static_cast<float>(encoding.middle_code()));
      const auto mirror = hn::Gt(high, hn::Neg(low));
      zero_ = encoding.table_form == TableForm::SignedScales
                  ? hn::IfThenElse(mirror, hn::Sub(top, middle), middle)
                  : middle;
      const V above = hn::Max(hn::Sub(top, zero_), all(1));
      full_scale_ = storable_above(hn::Max(hn::Div(high, above), hn::Div(hn::Neg(low), zero_)));
    }
    best_scale_ = full_scale_;
    best_zero_ = zero_;
  }

  void try_fraction_of_range(float fraction) {
    attempt(storable_above(hn::Mul(full_scale_, all(fraction))), zero_);
  }

  void try_near_best(float factor, float zero_shift) {
    const V zero = round_between(hn::Add(best_zero_, all(zero_shift)), all(0), all(top_code_));
    attempt(storable(hn::Mul(best_scale_, all(factor))), zero);
  }

  void store(const Encoding& encoding, size_t count, float* scales, uint8_t* zeros) const {
    HWY_ALIGN float found_zeros[hn::MaxLanes(kFloats)];
    hn::Store(best_zero_, kFloats, found_zeros);
    hn::StoreN(best_scale_, kFloats, scales, count);
    const int middle = encoding.middle_code();
    for (size_t i = 0; i < count; ++i) {
      const int zero = static_cast<int>(found_zeros[i]);
      zeros[i] = encoding.scheme.asymmetric ? zero : middle;
      if (zero != zeros[i]) scales[i] = -scales[i];
    }
  }

 private:
  HWY_INLINE V value(size_t i) const { return hn::LoadU(kFloats, tile_ + i * hn::Lanes(kFloats)); }

  V storable(V scale) const { return storable_scale(scale, half_); }

  /// Rounding a subnormal scale down could clip a third of the range.
  V storable_above(V scale) const {
    return storable(half_ ? hn::Add(scale, all(0x1p-25F)) : scale);
  }

  /// Rounds to this grid, refits the scale to those codes by least squares, and keeps the better.
  void attempt(V scale, V zero) {
    const V inverse = hn::Div(all(1), scale);
    const V low = hn::Neg(zero);
    const V high = hn::Sub(all(top_code_), zero);
    V rr = all(0);  // sums of products of residuals r and codes q, in steps of the grid
    V rq = all(0);
    V qq = all(0);
    const auto add_up = [&](auto weighted) HWY_ATTR {
      for (size_t i = 0; i < group_size_; ++i) {
        const V steps = hn::Mul(value(i), inverse);
        const V q = round_between(steps, low, high);
        const V r = hn::Sub(steps, q);
        const V weight = weighted ? hn::LoadU(kFloats, weights_ + i * hn::Lanes(kFloats)) : all(1);
        const V weighted_r = weighted ? hn::Mul(weight, r) : r;
        rr = hn::Add(rr, hn::Mul(weighted_r, r));
        rq = hn::Add(rq, hn::Mul(weighted_r, q));
        qq = hn::Add(qq, hn::Mul(weighted ? hn::Mul(weight, q) : q, q));
      }
    };
    weights_ != nullptr ? add_up(std::true_type()) : add_up(std::false_type());
    const V refitted =
        storable(hn::Add(scale, hn::Mul(scale, hn::Div(rq, hn::Max(qq, all(1e-20F))))));
    const V change = hn::Mul(hn::Sub(refitted, scale), inverse);
    const V in_steps = hn::Add(rr, hn::Mul(change, hn::Sub(hn::Mul(change, qq), hn::Add(rq, rq))));
    const V step = hn::Div(scale, full_scale_);  // relative, so that no square leaves fp32's range
    const V error = hn::Mul(in_steps, hn::Mul(step, step));
    const auto better = hn::Lt(error, best_error_);
    best_error_ = hn::IfThenElse(better, error, best_error_);
    best_scale_ = hn::IfThenElse(better, refitted, best_scale_);
    best_zero_ = hn::IfThenElse(better, zero, best_zero_);
  }

  V full_scale_;  // the smallest that clips nothing
  V zero_;
  V best_scale_;
  V best_zero_;
  V best_error_ = all(FLT_MAX);
  const float* tile_;
  const float* weights_;  // laid out as the tile is; null if all are 1
  size_t group_size_;
  bool half_;
  float top_code_;
};

/// Likewise, for grids with a free offset, which is the value of the middle code.
class OffsetSearch {
 public:
  OffsetSearch(const Encoding& encoding, const float* tile, const float* weights, size_t group_size)
      : tile_(tile),
        weights_(weights),
        group_size_(group_size),
        half_(encoding.table_type == DType::Float16),
        middle_(static_cast<float>(encoding.middle_code())) {
    V low = value(0);
    V high = low;
    V least = hn::Abs(low);
    for (size_t i = 1; i < group_size_; ++i) {
      low = hn::Min(low, value(i));
      high = hn::Max(high, value(i));
      least = hn::Min(least, hn::Abs(value(i)));
    }
    // Only a grid with a zero code keeps zeros exact, and the largest values finite.
    const V peak = hn::Max(high, hn::Neg(low));
    suits_ = hn::IfThenElseZero(hn::And(hn::Gt(least, all(0)), hn::Lt(peak, all(0x1p14F))), all(1));
    center_ = hn::Mul(hn::Add(low, high), all(0.5F));
    const V spacing = hn::Div(hn::Sub(high, low), all(2 * middle_ - 1));
    full_scale_ = storable_scale(hn::Max(spacing, hn::Mul(peak, all(0x1p-14F))), half_);
    best_scale_ = full_scale_;
    best_offset_ = all(0);
  }

  void try_fraction_of_range(float fraction) {
    const V scale = storable_scale(hn::Mul(full_scale_, all(fraction)), half_);
    attempt(scale, hn::Add(center_, hn::Mul(scale, all(0.5F))));
  }

  void try_best_again() { attempt(best_scale_, best_offset_); }

  bool suits_all(size_t count) const {
    return hn::AllFalse(kFloats, hn::And(hn::Eq(suits_, all(0)), hn::FirstN(kFloats, count)));
  }

  /// Leaves alone the groups that it does not suit.
  void store(size_t count, float* scales, uint8_t* zeros, float* offsets) const {
    const auto suits = hn::And(hn::Gt(suits_, all(0)), hn::FirstN(kFloats, count));
    hn::StoreN(hn::IfThenElse(suits, best_scale_, hn::LoadN(kFloats, scales, count)), kFloats,
               scales, count);
    hn::StoreN(hn::IfThenElseZero(suits, best_offset_), kFloats, offsets, count);
    HWY_ALIGN float suited[hn::MaxLanes(kFloats)];
    hn::Store(suits_, kFloats, suited);
    for (size_t i = 0; i < count; ++i)
      if (suited[i] != 0) zeros[i] = static_cast<uint8_t>(middle_);
  }

 private:
  HWY_INLINE V value(size_t i) const { return hn::LoadU(kFloats, tile_ + i * hn::Lanes(kFloats)); }

  /// Rounds to this grid, refits both numbers to those codes by least squares, and keeps the
  /// better.
  void attempt(V scale, V offset) {
    const V inverse = hn::Div(all(1), scale);
    const V low = all(-middle_);
    const V high = all(middle_ - 1);
    V r_sum = all(0);  // of residuals r and codes q, in steps of the grid
    V q_sum = all(0);
    V rr = all(0);
    V rq = all(0);
    V qq = all(0);
    V count = all(weights_ != nullptr ? 0 : static_cast<float>(group_size_));
    const auto add_up = [&](auto weighted) HWY_ATTR {
      for (size_t i = 0; i < group_size_; ++i) {
        const V steps = hn::Mul(hn::Sub(value(i), offset), inverse);
        const V q = round_between(steps, low, high);
        const V r = hn::Sub(steps, q);
        const V weight = weighted ? hn::LoadU(kFloats, weights_ + i * hn::Lanes(kFloats)) : all(1);
        const V weighted_r = weighted ? hn::Mul(weight, r) : r;
        const V weighted_q = weighted ? hn::Mul(weight, q) : q;
        if (weighted) count = hn::Add(count, weight);
        r_sum = hn::Add(r_sum, weighted_r);
        q_sum = hn::Add(q_sum, weighted_q);
        rr = hn::Add(rr, hn::Mul(weighted_r, r));
        rq = hn::Add(rq, hn::Mul(weighted_r, q));
        qq = hn::Add(qq, hn::Mul(weighted_q, q));
      }
    };
    weights_ != nullptr ? add_up(std::true_type()) : add_up(std::false_type());
    const V r_mean = hn::Div(r_sum, count);
    const V q_mean = hn::Div(q_sum, count);
    rr = hn::Sub(rr, hn::Mul(r_sum, r_mean));  // from here on, about the means
    rq = hn::Sub(rq, hn::Mul(r_sum, q_mean));
    qq = hn::Sub(qq, hn::Mul(q_sum, q_mean));
    const V least_spread = weights_ != nullptr ? hn::Mul(count, all(0.01F)) : all(1);
    const V slope = hn::Div(rq, hn::Max(qq, least_spread));
    const V refitted = storable_scale(hn::Add(scale, hn::Mul(scale, slope)), half_);
    const V change = hn::Mul(hn::Sub(refitted, scale), inverse);
    const V ideal = hn::Add(offset, hn::Mul(scale, hn::Sub(r_mean, hn::Mul(change, q_mean))));
    const V moved = half_ ? through_half(ideal) : ideal;
    const V missed = hn::Mul(hn::Sub(moved, ideal), inverse);
    const V fitted = hn::Add(rr, hn::Mul(change, hn::Sub(hn::Mul(change, qq), hn::Add(rq, rq))));
    const V step = hn::Div(scale, full_scale_);
    const V error =
        hn::Mul(hn::Add(fitted, hn::Mul(count, hn::Mul(missed, missed))), hn::Mul(step, step));
    const auto better = hn::Lt(error, best_error_);
    best_error_ = hn::IfThenElse(better, error, best_error_);
    best_scale_ = hn::IfThenElse(better, refitted, best_scale_);
    best_offset_ = hn::IfThenElse(better, moved, best_offset_);
  }

  V suits_;  // 1 or 0
  V center_;
  V full_scale_;
  V best_scale_;
  V best_offset_;
  V best_error_ = all(FLT_MAX);
  const float* tile_;
  const float* weights_;
  size_t group_size_;
  bool half_;
  float middle_;
};

void search(const Encoding& encoding, std::span<const float> values,
            std::span<const float> importance, std::span<float> scales, std::span<uint8_t> zeros,
            std::span<float> offsets) {
  const size_t lanes = hn::Lanes(kFloats);
  const size_t group_size = values.size() / scales.size();
  const SearchSchedule schedule = search_schedule(encoding, static_cast<int64_t>(group_size));
  std::vector<float> tile(group_size * lanes);
  std::vector<float> weights(importance.empty() ? 0 : tile.size());
  const float* tile_weights = weights.empty() ? nullptr : weights.data();
  for (size_t first = 0; first < scales.size(); first += lanes) {
    const size_t count = std::min(lanes, scales.size() - first);
    transpose_words(reinterpret_cast<const uint8_t*>(values.data() + first * group_size), count,
                    group_size, group_size, reinterpret_cast<uint8_t*>(tile.data()), lanes);
    for (size_t lane = 0; lane < count && !weights.empty(); ++lane) {
      const size_t column = (first + lane) * group_size % importance.size();
      for (size_t i = 0; i < group_size; ++i) weights[i * lanes + lane] = importance[column + i];
    }
    const auto search_with_zero_codes = [&]() HWY_ATTR {
      LaneSearch groups(encoding, tile.data(), tile_weights, group_size);
      for (const float fraction : schedule.fractions) groups.try_fraction_of_range(fraction);
      for (const auto& [factor, zero_shift] : schedule.refinements)
        groups.try_near_best(factor, zero_shift);
      groups.store(encoding, count, scales.data() + first, zeros.data() + first);
    };
    if (offsets.empty()) {
      search_with_zero_codes();
      continue;
    }
    OffsetSearch groups(encoding, tile.data(), tile_weights, group_size);
    if (!groups.suits_all(count)) search_with_zero_codes();
    for (const float fraction : schedule.fractions) groups.try_fraction_of_range(fraction);
    for (size_t i = 0; i < schedule.refinements.size(); ++i) groups.try_best_again();
    groups.store(count, scales.data() + first, zeros.data() + first, offsets.data() + first);
  }
}

/// Calls `visit(offset, part, scale, zero, grid_offset)` for each vector of `size` values. Groups
/// of one value, which error feedback has, lie side by side in the lanes.
template <typename Visit>
HWY_INLINE void for_each_grid(const Groups& groups, size_t size, const Visit& visit) {
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<uint8_t, Floats> bytes;
  const bool has_offsets = !groups.offsets.empty();
  const V no_offset = all(-0.0F);  // adding it changes no value
  if (size == groups.count) {
    for_each_vector(size, [&](size_t i, auto part) HWY_ATTR {
      visit(i, part, part.load(kFloats, &groups.scales[i]),
            hn::ConvertTo(kFloats, hn::PromoteTo(integers, part.load(bytes, &groups.zeros[i]))),
            has_offsets ? part.load(kFloats, &groups.offsets[i]) : no_offset);
    });
    return;
  }
  const size_t group_size = size / groups.count;
  for (size_t group = 0; group < groups.count; ++group) {
    const V scale = all(groups.scales[group]);
    const V zero = all(groups.zeros[group]);
    const V offset = has_offsets ? all(groups.offsets[group]) : no_offset;
    for_each_vector(group_size, [&](size_t i, auto part) HWY_ATTR {
      visit(group * group_size + i, part, scale, zero, offset);
    });
  }
}

void round_groups(const Encoding& encoding, const Groups& groups, std::span<const float> values,
                  uint8_t* codes) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const V top = all(static_cast<float>(encoding.levels() - 1));
  const float* from = values.data();
  for_each_grid(
      groups, values.size(), [&](size_t i, auto part, V scale, V zero, V offset) HWY_ATTR {
        const V steps = hn::Div(hn::Sub(part.load(kFloats, from + i), offset), scale);
        const V code = hn::Add(round_between(steps, hn::Neg(zero), hn::Sub(top, zero)), zero);
        part.store(hn::DemoteTo(bytes, hn::NearestInt(code)), bytes, codes + i);
      });
}

void expand_groups(const Groups& groups, const uint8_t* codes, std::span<float> out) {
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<uint8_t, Floats> bytes;
  float* to = out.data();
  for_each_grid(groups, out.size(), [&](size_t i, auto part, V scale, V zero, V offset) HWY_ATTR {
    const V code = hn::ConvertTo(kFloats, hn::PromoteTo(integers, part.load(bytes, codes + i)));
    part.store(hn::Add(hn::Mul(hn::Sub(code, zero), scale), offset), kFloats, to + i);
  });
}

ErrorSums sum_run(std::span<const float> source, std::span<const float> decoded) {
  V error = all(0);
  V signal = all(0);
  for_each_vector(source.size(), [&](size_t i, auto part) HWY_ATTR {
    const V x = part.load(kFloats, source.data() + i);
    const V difference = hn::Sub(x, part.load(kFloats, decoded.data() + i));
    error = hn::Add(error, hn::Mul(difference, difference));
    signal = hn::Add(signal, hn::Mul(x, x));
  });
  return {hn::ReduceSum(kFloats, error), hn::ReduceSum(kFloats, signal)};
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugfit {

HWY_EXPORT(search);
HWY_EXPORT(round_groups);
HWY_EXPORT(expand_groups);
HWY_EXPORT(sum_run);

void search_grids(const Encoding& encoding, std::span<const float> values,
                  std::span<const float> importance, std::span<float> scales,
                  std::span<uint8_t> zeros, std::span<float> offsets) {
  HWY_DYNAMIC_DISPATCH(search)(encoding, values, importance, scales, zeros, offsets);
}

void round_to_grids(const Encoding& encoding, const Groups& groups, std::span<const float> values,
                    uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(round_groups)(encoding, groups, values, codes);
  // Only with a scale this large can the ends of a grid lie beyond the decoded type's range.
  constexpr float kLargeScale = 256;
  if (peak_of(groups.scales) < kLargeScale) return;
  const double limit = largest_finite(encoding.decoded_type);
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t group = i / (values.size() / groups.count);
    const auto reach = static_cast<int>(std::min(limit / std::abs(groups.scales[group]), 256.0));
    codes[i] = std::clamp<int>(codes[i], groups.zeros[group] - reach, groups.zeros[group] + reach);
  }
}

void expand_grids(const Groups& groups, const uint8_t* codes, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(expand_groups)(groups, codes, out);
}

ErrorSums sum_errors(std::span<const float> source, std::span<const float> decoded) {
  constexpr size_t kRun = 4096;  // few enough terms for fp32 sums
  ErrorSums total;
  for (size_t at = 0; at < source.size(); at += kRun) {
    const size_t size = std::min(kRun, source.size() - at);
    ErrorSums run =
        HWY_DYNAMIC_DISPATCH(sum_run)(source.subspan(at, size), decoded.subspan(at, size));
    if (!(run.squared_signal > 1e-20 && run.squared_signal + run.squared_error < 1e30)) {
      run = {};  // these squares need a double's range
      for (size_t i = at; i < at + size; ++i) {
        const double x = source[i];
        run += {(x - decoded[i]) * (x - decoded[i]), x * x};
      }
    }
    total += run;
  }
  return total;
}

}  // namespace snugfit
#endif
