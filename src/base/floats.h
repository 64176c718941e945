#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"

/// Kernels over runs of floats. Their results are the same on every CPU.
namespace snugfit {

/// From any float type. `source` need not be aligned.
void widen(DType dtype, const uint8_t* source, std::span<float> out);
/// To any float type, rounding to nearest, ties to even.
void narrow(std::span<const float> values, DType dtype, uint8_t* out);
/// What `narrow` and then `widen` would give.
void round_to(DType dtype, std::span<float> values);
float rounded_to(DType dtype, float value);

struct Range {
  float low = 0;
  float high = 0;
  float peak() const { return high > -low ? high : -low; }
};

/// Of finite values, at least one.
Range range_of(std::span<const float> values);
/// The largest magnitude; infinite or NaN if any value is.
float peak_of(std::span<const float> values);
double sum_of_magnitudes(std::span<const float> values);

}  // namespace snugfit
