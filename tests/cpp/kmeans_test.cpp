#include "codec/palette/kmeans.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support.h"

namespace snugfit::test {
namespace {

/// The textbook dynamic programme, with no bounds on its search.
double least_error(const Distribution& values, size_t clusters) {
  const auto cost = [&](size_t begin, size_t end) {
    return values.error(begin, end, values.mean(begin, end));
  };
  std::vector<double> best(values.size() + 1);
  for (size_t end = 1; end <= values.size(); ++end) best[end] = cost(0, end);
  for (size_t cluster = 1; cluster < clusters; ++cluster)
    for (size_t end = values.size(); end > 1; --end)
      for (size_t start = 1; start < end; ++start)
        best[end] = std::min(best[end], best[start] + cost(start, end));
  return best.back();
}

/// Our error over the least possible.
double error_ratio(std::vector<float> samples, size_t clusters) {
  std::ranges::sort(samples);
  Distribution values;
  for (const float sample : samples) values.add(sample, 1);
  const std::vector<double> centers = kmeans(values, clusters);
  double error = 0;
  for (const float sample : samples) {
    double nearest = std::numeric_limits<double>::infinity();
    for (const double center : centers) nearest = std::min(nearest, std::abs(center - sample));
    error += nearest * nearest;
  }
  return (error + 1e-12) / (least_error(values, clusters) + 1e-12);
}

TEST(Kmeans, IsExactOnFewValues) {
  check_property([] {
    const auto samples = heavy_tailed(*rc::gen::inRange(1, 120), *rc::gen::arbitrary<uint32_t>());
    RC_ASSERT(error_ratio(samples, size_t{1} << *rc::gen::inRange(1, 6)) < 1.0001);
  });
}

TEST(Kmeans, IsWithinHalfAPercentOnMany) {
  for (const size_t clusters : {2, 4, 16})
    EXPECT_LT(error_ratio(heavy_tailed(2500, 9), clusters), 1.005) << clusters;
}

}  // namespace
}  // namespace snugfit::test
