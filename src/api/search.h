#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/inputs.h"

namespace snugfit {

using Jobs = std::vector<std::unique_ptr<Job>>;

/// Whether the options ask for schemes to be chosen: within a budget, within an error, or exact.
bool is_search(const Options& options, const PlanRequest& request);

/// A job for each model. `other_bytes` of the budget go to side files.
Jobs search_schemes(Inputs& inputs, const PlanRequest& request, int64_t other_bytes,
                    const Options& options, const Monitor& monitor);

/// TOML that gives the same plans again.
std::string recipe_of(const Jobs& jobs, const Inputs& inputs, const PlanRequest& request);

}  // namespace snugfit
