#include "base/floats.h"

#include <algorithm>
#include <array>
#include <bit>

#include <cmath>
#include <cstring>

#include "base/bytes.h"
#include "base/error.h"
#include "base/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "base/floats.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "base/simd_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

template <typename Half>
void widen_from(const uint8_t* source, std::span<float> out) {
  const hn::Rebind<Half, Floats> half;
  const hn::Repartition<uint8_t, decltype(half)> bytes;
  for_each_vector(out.size(), [&](size_t i, auto part) HWY_ATTR {
    const auto raw = part.whole ? hn::LoadU(bytes, source + 2 * i)
                                : hn::LoadN(bytes, source + 2 * i, 2 * part.count);
    part.store(hn::PromoteTo(kFloats, hn::BitCast(half, raw)), kFloats, out.data() + i);
  });
}

template <typename Half>
void narrow_to(std::span<const float> values, uint8_t* out) {
  const hn::Rebind<Half, Floats> half;
  const hn::Rebind<uint16_t, Floats> words;
  for_each_vector(values.size(), [&](size_t i, auto part) HWY_ATTR {
    const auto narrowed = hn::DemoteTo(half, part.load(kFloats, values.data() + i));
    part.store(hn::BitCast(words, narrowed), words, reinterpret_cast<uint16_t*>(out) + i);
  });
}

void widen_half(bool brain, const uint8_t* source, std::span<float> out) {
  brain ? widen_from<hwy::bfloat16_t>(source, out) : widen_from<hwy::float16_t>(source, out);
}

void narrow_half(bool brain, std::span<const float> values, uint8_t* out) {
  brain ? narrow_to<hwy::bfloat16_t>(values, out) : narrow_to<hwy::float16_t>(values, out);
}

Range find_range(std::span<const float> values) {
  const auto first = hn::Set(kFloats, values[0]);
  auto low = first;
  auto high = first;
  for_each_vector(values.size(), [&](size_t i, auto part) HWY_ATTR {
    const auto x = part.whole ? hn::LoadU(kFloats, values.data() + i)
                              : hn::LoadNOr(first, kFloats, values.data() + i, part.count);
    low = hn::Min(low, x);
    high = hn::Max(high, x);
  });
  return {hn::ReduceMin(kFloats, low), hn::ReduceMax(kFloats, high)};
}

float find_peak(std::span<const float> values) {
  // As integers, magnitudes keep their order, and infinity and NaN come last.
  const hn::RebindToSigned<Floats> integers;
  auto peak = hn::Zero(integers);
  for_each_vector(values.size(), [&](size_t i, auto part) HWY_ATTR {
    peak = hn::Max(peak, hn::BitCast(integers, hn::Abs(part.load(kFloats, values.data() + i))));
  });
  return std::bit_cast<float>(hn::ReduceMax(integers, peak));
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snugfit {

HWY_EXPORT(widen_half);
HWY_EXPORT(narrow_half);
HWY_EXPORT(find_range);
HWY_EXPORT(find_peak);

void widen(DType dtype, const uint8_t* source, std::span<float> out) {
  expect(is_float(dtype), "a float type to widen");
  if (out.empty()) return;
  if (dtype == DType::Float32) {
    std::memcpy(out.data(), source, out.size_bytes());
  } else if (dtype == DType::Float64) {
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = static_cast<float>(load_unaligned<double>(source + 8 * i));
  } else {
    HWY_DYNAMIC_DISPATCH(widen_half)(dtype == DType::BFloat16, source, out);
  }
}

void narrow(std::span<const float> values, DType dtype, uint8_t* out) {
  expect(is_float(dtype), "a float type to narrow to");
  if (values.empty()) return;
  if (dtype == DType::Float32)
    std::memcpy(out, values.data(), values.size_bytes());
  else if (dtype == DType::Float64)
    std::ranges::copy(values, reinterpret_cast<double*>(out));
  else
    HWY_DYNAMIC_DISPATCH(narrow_half)(dtype == DType::BFloat16, values, out);
}

void round_to(DType dtype, std::span<float> values) {
  if (bits_of(dtype) >= 32) return;
  std::array<uint16_t, 2048> halves;
  auto* bytes = reinterpret_cast<uint8_t*>(halves.data());
  for (size_t i = 0; i < values.size(); i += halves.size()) {
    const auto run = values.subspan(i, std::min(halves.size(), values.size() - i));
    narrow(run, dtype, bytes);
    widen(dtype, bytes, run);
  }
}

float rounded_to(DType dtype, float value) {
  round_to(dtype, {&value, 1});
  return value;
}

Range range_of(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(find_range)(values); }
float peak_of(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(find_peak)(values); }

double sum_of_magnitudes(std::span<const float> values) {
  // A fixed number of partial sums, whatever the vector width, since the result decides stored
  // bytes. Each run is short enough for fp32 to hold its sum well.
  constexpr size_t kSums = 32;
  constexpr size_t kRun = 16 * kSums;
  double total = 0;
  size_t at = 0;
  for (; at + kRun <= values.size(); at += kRun) {
    std::array<float, kSums> sums{};
    for (size_t i = 0; i < kRun; i += kSums)
      for (size_t j = 0; j < kSums; ++j) sums[j] += std::abs(values[at + i + j]);
    for (size_t width = kSums / 2; width >= 4; width /= 2)
      for (size_t j = 0; j < width; ++j) sums[j] += sums[j + width];
    const double run = double{sums[0]} + sums[1] + sums[2] + sums[3];
    if (std::isinf(run)) break;  // the rest is summed in double precision
    total += run;
  }
  for (; at < values.size(); ++at) total += std::abs(values[at]);
  return total;
}

}  // namespace snugfit
#endif
