#include "optimize/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace snugfit {

std::vector<Upgrade> upgrades_by_merit(const Choices& choices) {
  std::vector<std::pair<double, Upgrade>> steps;
  for (size_t i = 0; i < choices.size(); ++i) {
    const std::vector<Candidate>& candidates = choices[i].candidates;
    // The steps follow the lower convex hull, so that those of one weight keep their order.
    double last_merit = HUGE_VAL;
    for (size_t place = 0; place + 1 < candidates.size();) {
      const auto merit = [&](size_t next) {
        return (candidates[place].error - candidates[next].error) /
               static_cast<double>(candidates[next].bytes - candidates[place].bytes);
      };
      size_t best = place + 1;
      for (size_t next = best; next < candidates.size(); ++next)
        if (merit(next) > merit(best)) best = next;
      last_merit = std::min(last_merit, merit(best));
      steps.emplace_back(last_merit, Upgrade{i, best});
      place = best;
    }
  }
  std::ranges::stable_sort(steps, std::greater(), [](const auto& step) { return step.first; });
  std::vector<Upgrade> order;
  for (const auto& [merit, upgrade] : steps) order.push_back(upgrade);
  return order;
}

Selection fill_budget(const Choices& choices, int64_t budget,
                      const std::function<int64_t(const Selection&)>& size_of) {
  const Selection lowest(choices.size());
  const std::vector<Upgrade> order = upgrades_by_merit(choices);
  const auto growth = [&](const Selection& selection, Upgrade step) {
    return choices[step.choice].candidates[step.candidate].bytes -
           choices[step.choice].candidates[selection[step.choice]].bytes;
  };
  // Padding is not in the candidates' bytes, so the room for them is found by trying.
  Selection selection;
  int64_t size = 0;
  int64_t caution = 1;
  for (int64_t room = budget - size_of(lowest);; room -= (size - budget) * caution, caution *= 2) {
    selection = lowest;
    int64_t used = 0;
    for (const Upgrade step : order) {
      if (used + growth(selection, step) > room) continue;
      used += growth(selection, step);
      selection[step.choice] = step.candidate;
    }
    size = size_of(selection);
    if (size <= budget) break;
    room = used;
  }
  // What is left goes to single upgrades: first those that should fit, then those that might.
  constexpr int64_t kPriceError = 512;
  constexpr int kMostTries = 48;
  std::set<std::pair<size_t, size_t>> too_large;
  for (int tries = 0; tries < kMostTries; ++tries) {
    std::optional<Upgrade> best;
    std::pair<bool, double> best_rank;
    for (size_t i = 0; i < choices.size(); ++i) {
      const std::vector<Candidate>& candidates = choices[i].candidates;
      for (size_t place = selection[i] + 1; place < candidates.size(); ++place) {
        const int64_t excess = size + growth(selection, {i, place}) - budget;
        if (excess > kPriceError || too_large.contains({i, place})) continue;
        const double gain = candidates[selection[i]].error - candidates[place].error;
        const std::pair rank{excess <= 0, excess <= 0 ? gain : static_cast<double>(-excess)};
        if (best && rank <= best_rank) continue;
        best = {i, place};
        best_rank = rank;
      }
    }
    if (!best) break;
    Selection wider = selection;
    wider[best->choice] = best->candidate;
    if (const int64_t wider_size = size_of(wider); wider_size <= budget) {
      selection = std::move(wider);
      size = wider_size;
    } else {
      too_large.emplace(best->choice, best->candidate);
    }
  }
  return selection;
}

void find_smallest_passing(const Choices& choices, int tries, std::optional<double> max_error,
                           const std::function<Trial(const Selection&)>& run) {
  // The predicted error falls along the upgrades, and real runs say where it is low enough.
  const std::vector<Upgrade> upgrades = upgrades_by_merit(choices);
  const auto selection_after = [&](size_t count) {
    Selection selection(choices.size());
    for (size_t i = 0; i < count; ++i) selection[upgrades[i].choice] = upgrades[i].candidate;
    return selection;
  };
  const auto predicted_error = [&](size_t count) {
    const Selection selection = selection_after(count);
    double error = 0;
    for (size_t i = 0; i < choices.size(); ++i) error += choices[i].candidates[selection[i]].error;
    return error;
  };
  constexpr int kGuesses = 4;
  size_t low = 0;                     // every count below it fails
  size_t high = upgrades.size() + 1;  // it passes, unless it is past the end
  double ratio = 1;                   // of measured to predicted squared error
  for (int attempt = 0; low < high && (attempt < tries || high > upgrades.size()); ++attempt) {
    size_t count = (low + high) / 2;
    if (max_error && attempt < kGuesses && !std::isnan(ratio)) {
      std::vector<size_t> counts(high - low);
      std::iota(counts.begin(), counts.end(), low);
      count = *std::partition_point(counts.begin(), counts.end() - 1, [&](size_t guess) {
        return ratio * predicted_error(guess) > *max_error * *max_error;
      });
    }
    const Trial trial = run(selection_after(count));
    ratio = trial.error * trial.error / std::max(predicted_error(count), 1e-30);
    if (trial.passed)
      high = count;
    else
      low = count + 1;
  }
}

Selection largest_selection(const Choices& choices) {
  Selection selection;
  for (const WeightChoice& choice : choices) selection.push_back(choice.candidates.size() - 1);
  return selection;
}

Selection narrow_while_passing(const Choices& choices,
                               const std::function<bool(const Selection&)>& passes) {
  Selection selection = largest_selection(choices);
  std::vector<size_t> order(choices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return choices[i].candidates.back().bytes; });
  for (bool narrowed = true; narrowed;) {
    narrowed = false;
    for (const size_t i : order) {
      Selection trial = selection;
      for (trial[i] = 0; trial[i] < selection[i] && !passes(trial);) ++trial[i];
      narrowed = narrowed || trial[i] < selection[i];
      selection = trial;
    }
  }
  return selection;
}

}  // namespace snugfit
