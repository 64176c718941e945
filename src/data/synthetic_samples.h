#pragma once

#include "data/carry.h"

namespace snugfit {

/// Seeded inputs at several sizes of each open axis, with indices that stay within the tables that
/// they look up. Sizes that the model cannot run on are left out, and listed in `warnings`. Inputs
/// that `carry` feeds are left to it.
Samples synthetic_samples(Runner& runner, const std::vector<CarryRule>& carry,
                          std::vector<std::string>& warnings);

}  // namespace snugfit
