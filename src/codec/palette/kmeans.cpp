#include "codec/palette/kmeans.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <queue>
#include <tuple>

namespace snugfit {
namespace {

/// Indices at which runs of values start, and then the number of values.
using Cuts = std::vector<size_t>;

/// Halves the run of most error until there are `count`, which spends them where the optimum
/// spends its centres, outliers included.
Cuts coarse_runs(const Distribution& values, size_t count) {
  Cuts cuts{0, values.size()};
  std::priority_queue<std::tuple<double, size_t, size_t>> runs;
  const auto offer = [&](size_t begin, size_t end) {
    if (end - begin > 1)
      runs.emplace(values.error(begin, end, values.mean(begin, end)), begin, end);
  };
  offer(0, values.size());
  while (cuts.size() <= count && !runs.empty()) {
    const auto [error, begin, end] = runs.top();
    runs.pop();
    const double middle = (values.value(begin) + values.value(end - 1)) / 2;
    const size_t cut = std::clamp(values.index_above(middle), begin + 1, end - 1);
    cuts.push_back(cut);
    offer(begin, cut);
    offer(cut, end);
  }
  std::ranges::sort(cuts);
  return cuts;
}

/// The best grouping of runs into clusters, by dynamic programming. The start of the last cluster
/// never moves left as runs or clusters are added, which bounds each search.
class Grouper {
 public:
  Grouper(const Distribution& values, const Cuts& runs) : runs_(runs) {
    const double origin = values.mean(0, values.size());  // keeps the squares below well apart
    for (const size_t cut : runs) {
      weights_.push_back(values.weight(0, cut));
      sums_.push_back(values.sum(0, cut) - origin * weights_.back());
    }
  }

  Cuts solve(size_t clusters) {
    const size_t last = runs_.size() - 1;
    starts_.assign(clusters, std::vector<uint16_t>(last + 1));
    gains_.resize(last + 1);
    for (size_t end = 1; end <= last; ++end) gains_[end] = gain(0, end);
    for (layer_ = 1; layer_ < clusters; ++layer_) {
      earlier_gains_ = gains_;
      fill(layer_ + 1, last, layer_, last - 1);
    }
    Cuts cuts{runs_[last]};
    for (size_t layer = clusters, end = last; layer-- > 0;) {
      end = starts_[layer][end];
      cuts.push_back(runs_[end]);
    }
    std::ranges::reverse(cuts);
    return cuts;
  }

 private:
  /// By how much a centre at the mean of these runs lowers their error.
  double gain(size_t begin, size_t end) const {
    const double sum = sums_[end] - sums_[begin];
    return sum * sum / std::max(weights_[end] - weights_[begin], 1.0);
  }

  void fill(size_t first_end, size_t last_end, size_t least_start, size_t most_start) {
    if (first_end > last_end) return;
    const size_t end = (first_end + last_end) / 2;
    const size_t most = std::min(most_start, end - 1);
    const size_t least = std::min(most, std::max<size_t>(least_start, starts_[layer_ - 1][end]));
    double best = -1;
    size_t best_start = least;
    for (size_t start = least; start <= most; ++start) {
      const double total = earlier_gains_[start] + gain(start, end);
      if (total > best) {
        best = total;
        best_start = start;
      }
    }
    gains_[end] = best;
    starts_[layer_][end] = static_cast<uint16_t>(best_start);
    fill(first_end, end - 1, least_start, best_start);
    fill(end + 1, last_end, best_start, most_start);
  }

  const Cuts& runs_;
  std::vector<double> weights_;
  std::vector<double> sums_;
  std::vector<double> gains_;
  std::vector<double> earlier_gains_;
  std::vector<std::vector<uint16_t>> starts_;
  size_t layer_ = 0;
};

std::vector<double> means(const Distribution& values, const Cuts& cuts) {
  std::vector<double> centers;
  for (size_t i = 0; i + 1 < cuts.size(); ++i) centers.push_back(values.mean(cuts[i], cuts[i + 1]));
  return centers;
}

/// Lloyd's steps, which let the cuts leave the borders of the runs.
void refine(const Distribution& values, Cuts& cuts) {
  constexpr int kSteps = 24;
  for (int step = 0; step < kSteps; ++step) {
    const std::vector<double> centers = means(values, cuts);
    const Cuts before = cuts;
    for (size_t i = 1; i < centers.size(); ++i) {
      const double border = (centers[i - 1] + centers[i]) / 2;
      size_t& cut = cuts[i];
      while (cut + 1 < cuts[i + 1] && values.value(cut) <= border) ++cut;
      while (cut - 1 > cuts[i - 1] && values.value(cut - 1) > border) --cut;
    }
    if (cuts == before) return;
  }
}

}  // namespace

std::vector<double> kmeans(const Distribution& values, size_t count) {
  const Cuts runs = coarse_runs(values, std::max<size_t>(256, 8 * count));
  if (values.size() <= count) return means(values, runs);
  Cuts cuts = Grouper(values, runs).solve(count);
  refine(values, cuts);
  return means(values, cuts);
}

}  // namespace snugfit
