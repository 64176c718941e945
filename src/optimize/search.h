#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "optimize/candidates.h"

/// Searches among the candidates of each weight. They know a model only through their callbacks.
namespace snugfit {

/// For each weight's choice, the place of one of its candidates.
using Selection = std::vector<size_t>;

/// Gives one weight a larger candidate.
struct Upgrade {
  size_t choice;
  size_t candidate;
};

/// The upgrades that lead from the smallest candidates to the largest, in the order of the error
/// that they remove for each byte.
std::vector<Upgrade> upgrades_by_merit(const Choices& choices);

/// The selection of least error whose `size_of` is within the budget, such that no single further
/// upgrade fits. The smallest candidates must fit. It asks for a bounded number of sizes, however
/// many weights there are, so with very many a few bytes may be left over.
Selection fill_budget(const Choices& choices, int64_t budget,
                      const std::function<int64_t(const Selection&)>& size_of);

/// What came of running one selection.
struct Trial {
  bool passed;
  double error;  ///< in the units of `max_error`, if there is one
};

/// Looks along the upgrades for the smallest selection that passes. Each one that passes is smaller
/// than those that passed before it, so the last of them is the result. It stops after `tries`
/// runs, unless none has passed yet. With `max_error`, the first guesses aim at that error.
void find_smallest_passing(const Choices& choices, int tries, std::optional<double> max_error,
                           const std::function<Trial(const Selection&)>& run);

Selection largest_selection(const Choices& choices);

/// Starts from the largest candidates, which must pass. It narrows one weight at a time, the
/// largest first, for as long as any can be narrowed.
Selection narrow_while_passing(const Choices& choices,
                               const std::function<bool(const Selection&)>& passes);

}  // namespace snugfit
