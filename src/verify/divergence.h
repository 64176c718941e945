#pragma once

#include <string>

#include "engine/runner.h"

namespace snugfit {

/// Describes the first node of the candidate whose value differs from the like-named one of the
/// reference by more than `threshold`, or has new NaNs or infinities. Empty if there is none.
std::string first_divergence(const Graph& reference, const Sample& reference_inputs,
                             const Graph& candidate, const Sample& candidate_inputs,
                             double threshold);

}  // namespace snugfit
