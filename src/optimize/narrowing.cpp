#include "optimize/narrowing.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/floats.h"

namespace snugfit {
namespace {

struct Damage {
  bool overflows = false;
  bool flushes = false;
  bool loses_digits = false;
  bool changes = false;
  bool all_whole = true;
  double low = 0;
  double high = 0;

  void add(double value, double narrowed) {
    if (!std::isfinite(value)) return;
    overflows = overflows || !std::isfinite(narrowed);
    flushes = flushes || (narrowed == 0 && value != 0);
    loses_digits = loses_digits || std::abs(narrowed - value) > std::abs(value) / 100;
    changes = changes || narrowed != value;
    all_whole = all_whole && value == std::trunc(value);
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

}  // namespace

std::string harm_of_narrowing(const Tensor& tensor, DType dtype) {
  const FloatReader values(tensor);
  Damage damage;
  std::vector<float> scratch;
  std::vector<float> narrowed;
  for (int64_t at = 0; at < tensor.count(); at += kFloatsPerRun) {
    const auto run = values.read(at, std::min(kFloatsPerRun, tensor.count() - at), scratch);
    narrowed.assign(run.begin(), run.end());
    round_to(dtype, narrowed);
    for (int64_t i = 0; i < std::ssize(run); ++i)
      damage.add(tensor.dtype() == DType::Float64 ? load_unaligned<double>(values.address(at + i))
                                                  : run[i],
                 narrowed[i]);
  }
  if (damage.overflows) return fmt::format("holds values beyond {}'s range", dtype);
  // A bias is spread around zero, so some of its values are near it by chance.
  constexpr double kOrdinary = 1e-3;
  const bool is_spread_around_zero = damage.low < -kOrdinary && damage.high > kOrdinary;
  if (damage.flushes || (damage.loses_digits && !is_spread_around_zero))
    return fmt::format("holds values too small for {}", dtype);
  if (damage.all_whole && damage.changes)
    return fmt::format("holds whole numbers that {} would change", dtype);
  return {};
}

}  // namespace snugfit
