#include "codec/grid/tensor_grid.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "codec/distribution.h"
#include "codec/trits.h"

namespace snugfit {
namespace {

float storable_scale(const Encoding& encoding, double scale) {
  const double least = encoding.table_type == DType::Float16 ? 0x1p-24 : FLT_MIN;
  const double bounded = std::clamp<double>(scale, least, largest_finite(encoding.table_type));
  return rounded_to(encoding.table_type, static_cast<float>(bounded));
}

double mean_magnitude(const Matrix& matrix) {
  const int64_t grain = matrix.rows_per_task();
  std::vector<double> sums(divide_up(matrix.layout().rows(), grain));
  parallel_ranges(matrix.layout().rows(), grain, [&](int64_t begin, int64_t end) {
    matrix.for_each_run(begin, end, [&](int64_t, std::span<const float> values) {
      sums[begin / grain] += sum_of_magnitudes(values);
    });
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0) /
         static_cast<double>(matrix.layout().count());
}

/// Keeps the values of largest magnitude, as many as lowers the error most; their mean is the
/// scale.
double best_ternary_scale(const Distribution& values) {
  size_t low = 0;
  size_t high = values.size();
  double best_gain = -1;
  double best_scale = 0;
  while (low < high) {
    -values.value(low) > values.value(high - 1) ? ++low : --high;
    const double sum = values.sum(high, values.size()) - values.sum(0, low);
    const double weight = values.weight(high, values.size()) + values.weight(0, low);
    if (sum * sum / weight > best_gain) {
      best_gain = sum * sum / weight;
      best_scale = sum / weight;
    }
  }
  return best_scale;
}

double grid_error(const Distribution& values, int levels, Grid grid) {
  double error = 0;
  size_t begin = 0;
  for (int code = 0; code < levels; ++code) {
    const double center = double{grid.scale} * (code - grid.zero);
    const size_t end =
        code + 1 < levels ? values.index_above(center + grid.scale / 2) : values.size();
    error += values.error(begin, end, center);
    begin = end;
  }
  return error;
}

Grid best_affine_grid(const Distribution& values, const Encoding& encoding) {
  const double low = std::min(values.value(0), 0.0);
  const double high = std::max(values.value(values.size() - 1), 0.0);
  const int top = encoding.levels() - 1;
  const int middle = encoding.middle_code();
  const bool asymmetric = encoding.scheme.asymmetric;
  const double full =
      asymmetric ? (high - low) / top : std::max(high / (top - middle), -low / middle);
  const double zero = asymmetric && full > 0 ? std::round(-low / full) : middle;

  Grid best{storable_scale(encoding, full), static_cast<uint8_t>(zero)};
  double least_error = grid_error(values, encoding.levels(), best);
  const auto attempt = [&](double scale, int zero_code) {
    if (zero_code < 0 || zero_code > top) return false;
    const Grid grid{storable_scale(encoding, scale), static_cast<uint8_t>(zero_code)};
    const double error = grid_error(values, encoding.levels(), grid);
    if (error >= least_error) return false;
    least_error = error;
    best = grid;
    return true;
  };
  double scale = full * 1.5;
  for (int step = 0; step < 96; ++step, scale *= 0.95) attempt(scale, best.zero);
  for (const double change : {0.04, 0.02, 0.01, 0.005}) {
    while ((asymmetric &&
            (attempt(best.scale, best.zero + 1) || attempt(best.scale, best.zero - 1))) ||
           attempt(best.scale * (1 + change), best.zero) ||
           attempt(best.scale * (1 - change), best.zero)) {
    }
  }
  return best;
}

}  // namespace

Grid fit_tensor_grid(const Matrix& matrix, const Encoding& encoding) {
  const auto histogram = [&] {
    return build_histogram({matrix, 0, matrix.layout().rows(), {}}, /*pin_zero=*/false);
  };
  if (!encoding.scheme.is_ternary()) return best_affine_grid(histogram().distribution, encoding);
  const std::optional<float> own_scale = ternary_magnitude(matrix);
  const double scale = own_scale ? *own_scale
                       : encoding.table_form == TableForm::MeanMagnitude
                           ? mean_magnitude(matrix)
                           : best_ternary_scale(histogram().distribution);
  if (!std::isfinite(scale)) fail("the weight holds NaN or infinity");
  return {storable_scale(encoding, scale), 1};
}

}  // namespace snugfit
