#include "optimize/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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
  // Headers and padding differ by scheme, so the room for weights is found by trying.
  Selection selection;
  int64_t size = 0;
  for (int64_t room = budget - size_of(lowest);; room -= size - budget) {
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
  constexpr int64_t kHeaderBytes = 4096;  // what a change of scheme can save besides weights
  for (bool widened = true; widened;) {
    widened = false;
    std::vector<std::pair<double, Upgrade>> upgrades;
    for (size_t i = 0; i < choices.size(); ++i)
      for (size_t place = selection[i] + 1; place < choices[i].candidates.size(); ++place)
        upgrades.emplace_back(
            choices[i].candidates[selection[i]].error - choices[i].candidates[place].error,
            Upgrade{i, place});
    std::ranges::stable_sort(upgrades, std::greater(),
                             [](const auto& upgrade) { return upgrade.first; });
    for (const auto& [gain, step] : upgrades) {
      if (step.candidate <= selection[step.choice] ||
          size + growth(selection, step) > budget + kHeaderBytes)
        continue;
      Selection wider = selection;
      wider[step.choice] = step.candidate;
      if (const int64_t wider_size = size_of(wider); wider_size <= budget) {
        selection = std::move(wider);
        size = wider_size;
        widened = true;
      }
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
