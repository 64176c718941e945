#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "pipeline/inputs.h"

namespace snugfit {

using Jobs = std::vector<std::unique_ptr<Job>>;

using Verdicts = std::map<Group, VerifyResult>;

/// A job for each model.
struct Choice {
  Jobs jobs;
  /// For the groups whose jobs were judged while they were chosen. A job always writes the same
  /// bytes.
  Verdicts verdicts;
};

/// Whether the options ask for schemes to be chosen: within a budget, within an error, or exact.
bool is_search(const WriteRequest& request);

/// `other_bytes` of the budget go to side files.
Choice search_schemes(Inputs& inputs, const PlanRequest& planning, int64_t other_bytes,
                      const WriteRequest& request, const Monitor& monitor);

/// Judges the jobs on the user's data. Where they fail, it widens the weights that matter most, for
/// as long as it takes to pass. Says whether it replaced any job.
bool widen_until_passing(Choice& choice, Inputs& inputs, const PlanRequest& planning,
                         const WriteRequest& request, const Monitor& monitor);

/// TOML that gives the same plans again.
std::string recipe_of(const Jobs& jobs, const Inputs& inputs, const PlanRequest& planning);

}  // namespace snugfit
