#pragma once

#include <set>
#include <string>

#include "engine/runner.h"

namespace snugfit {

/// A name as Core ML would spell it, by which values of two formats are paired.
std::string as_identifier(std::string_view name);

/// Describes the first node of the candidate whose value differs from the like-named one of the
/// reference by more than `threshold`, or has new NaNs or infinities. Empty if there is none.
std::string first_divergence(const Graph& reference, const Sample& reference_inputs,
                             const Graph& candidate, const Sample& candidate_inputs,
                             double threshold);

/// The fp32 values of the graph that fp16 could not hold on these samples, with room to spare.
std::set<std::string> find_overflows(const Graph& graph, std::vector<Sample> samples);

}  // namespace snugfit
