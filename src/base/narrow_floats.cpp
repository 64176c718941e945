#include "base/narrow_floats.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace snugfit {

std::vector<float> magnitudes_of(DType dtype) {
  const auto list = [](int count, int mantissa_bits, int bias) {
    std::vector<float> magnitudes;
    for (int code = 0; code < count; ++code) {
      const int exponent = code >> mantissa_bits;
      const int leading_one = exponent > 0 ? 1 << mantissa_bits : 0;
      magnitudes.push_back(std::ldexp(static_cast<float>(leading_one + code % (1 << mantissa_bits)),
                                      std::max(exponent, 1) - bias - mantissa_bits));
    }
    return magnitudes;
  };
  switch (dtype) {
    case DType::Float8E4M3: return list(127, 3, 7);
    case DType::Float8E4M3Unsigned0: return list(128, 3, 8);
    case DType::Float8E5M2: return list(124, 2, 15);
    case DType::Float8E5M2Unsigned0: return list(128, 2, 16);
    case DType::Float4: return list(8, 1, 1);
    default: return {};
  }
}

std::vector<float> values_by_code(DType dtype, float not_finite) {
  std::vector<float> values = magnitudes_of(dtype);
  if (values.empty()) fail("{} values are no codes", dtype);
  values.resize(size_t{1} << bits_of(dtype), not_finite);
  const auto negatives = values.begin() + std::ssize(values) / 2;
  std::transform(values.begin(), negatives, negatives, std::negate());
  return values;
}

}  // namespace snugfit
