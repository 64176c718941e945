#pragma once

#include "data/carry.h"
#include "graph/editing.h"

namespace snugfit {

/// The rows of the smallest table that the value indexes; 0 if it indexes none.
int64_t index_limit(const std::string& value, const Graph& graph, const GraphIndex& index,
                    int depth = 0);

/// One case of seeded inputs, in which each open axis but a batch has this length.
Sample seeded_sample(const std::vector<TypedName>& inputs, const Graph& graph, int64_t length);

/// Seeded inputs at several sizes of each open axis, with indices that stay within the tables that
/// they look up. Sizes that the model cannot run on are left out, and listed in `warnings`. Inputs
/// that `carry` feeds are left to it.
Samples synthetic_samples(Runner& runner, const std::vector<CarryRule>& carry,
                          std::vector<std::string>& warnings);

}  // namespace snugfit
