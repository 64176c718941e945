#include "verify/limits.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace snugfit {
namespace {

// clang-format off
//                          L2    information choices values words  spectra loudness length
constexpr Limits kUnchanged{1e-4, 1e-7,       0.001,  0.001, 0.001, 2.75,   1.0,     0.02};
constexpr Limits kFloat32  {1e-3, 1e-5,       0.001,  0.001, 0.001, 2.75,   1.0,     0.02};
constexpr Limits kFloat16  {1e-2, 2e-3,       0.06,   0.03,  0.02,  3.5,    1.25,    0.03};
constexpr Limits kEightBits{0.05, 0.05,       0.25,   0.1,   0.03,  3.75,   1.5,     0.05};
constexpr Limits kSixBits  {0.1,  0.07,       0.3,    0.15,  0.05,  4.0,    2.0,     0.1};
constexpr Limits kNarrower {0.25, 0.1,        0.35,   0.25,  0.1,   4.25,   3.0,     0.15};
// clang-format on

/// The lowest bit width that at least 5% of the weights use, so that one small tensor does not
/// loosen the limits.
double typical_bits(const std::vector<ModelPtr>& models) {
  std::map<double, int64_t> counts;
  int64_t total = 0;
  for (const ModelPtr& model : models) {
    for (const Constant& constant : model->constants) {
      if (!constant.is_weight()) continue;
      counts[constant.information_bits()] += constant.values.count();
      total += constant.values.count();
    }
  }
  int64_t narrower = 0;
  for (const auto& [bits, count] : counts) {
    narrower += count;
    if (narrower > total / 20) return bits;
  }
  return 32;
}

Limits default_limits(const std::vector<ModelPtr>& reference,
                      const std::vector<ModelPtr>& candidate, bool computes_in_float16) {
  const double bits = typical_bits(candidate);
  if (bits < typical_bits(reference) && bits < 16)
    return bits >= 8 ? kEightBits : bits >= 6 ? kSixBits : kNarrower;
  const bool same_format = reference.front()->format == candidate.front()->format;
  // Some runtimes round the activations that meet compressed weights, and others do not.
  if (bits <= 8 && !same_format && candidate.front()->has_graph()) return kEightBits;
  if (computes_in_float16 || bits == 16 || (bits < 16 && !same_format)) return kFloat16;
  return same_format && bits >= typical_bits(reference) ? kUnchanged : kFloat32;
}

}  // namespace

Limits limits_for(const std::vector<ModelPtr>& reference, const std::vector<ModelPtr>& candidate,
                  bool computes_in_float16, std::optional<double> max_error) {
  Limits limits = default_limits(reference, candidate, computes_in_float16);
  limits.relative_error = max_error.value_or(limits.relative_error);
  limits.is_given = max_error.has_value();
  return limits;
}

// Wilson's interval, which holds for counts near zero too.
ShareInterval::ShareInterval(int64_t count, int64_t total) {
  constexpr double kZ = 1.96;
  const auto n = static_cast<double>(std::max<int64_t>(total, 1));
  const double hits = std::min(static_cast<double>(count), n);
  const double centre = (hits + kZ * kZ / 2) / (n + kZ * kZ);
  const double reach = kZ * std::sqrt(hits * (n - hits) / n + kZ * kZ / 4) / (n + kZ * kZ);
  low = centre - reach;
  high = centre + reach;
}

bool ShareInterval::cannot_tell(double low, double high, double limit) {
  constexpr double kSmallShare =
      0.05;  // proving a share below a tight limit takes thousands of cases
  return low <= limit && high > std::max(limit, kSmallShare);
}

}  // namespace snugfit
