#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "base/cast.h"
#include "codec/encoding.h"
#include "snugfit/error.h"

namespace snugfit::test {

/// Close to Student's t with five degrees of freedom: synthetic, with tails like a trained
/// weight's. The standard library's distributions would differ between platforms.
inline std::vector<float> heavy_tailed(int64_t count, uint32_t seed, float spread = 0.02F) {
  std::mt19937_64 generator(seed);
  const auto bell = [&] {
    double sum = -2 * 65535.0;
    for (uint64_t bits = generator(), part = 0; part < 4; ++part, bits >>= 16)
      sum += static_cast<double>(bits & 0xFFFF);
    return sum;
  };
  std::vector<float> values(count);
  for (float& value : values) {
    double squares = 1;
    for (int i = 0; i < 5; ++i) {
      const double x = bell();
      squares += x * x / 5;
    }
    value = spread * static_cast<float>(bell() / std::sqrt(squares));
  }
  return values;
}

inline Encoding encoding_of(const std::string& scheme, const Layout& layout,
                            DType dtype = DType::Float32) {
  return {fit_groups(parse_scheme(scheme), layout), layout, dtype, dtype};
}

/// Runs a RapidCheck property on the same cases every time.
template <typename Property>
void check_property(const Property& property, int cases = 100) {
  const rc::detail::TestParams parameters{.seed = 1, .maxSuccess = cases};
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
  if (result.template is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  ADD_FAILURE() << message.str();
}

}  // namespace snugfit::test
