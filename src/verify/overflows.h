#pragma once

#include <set>
#include <string>

#include "engine/runner.h"

namespace snugfit {

/// The fp32 values of the graph that fp16 could not hold on these samples, with room to spare.
std::set<std::string> find_overflows(const Graph& graph, std::vector<Sample> samples);

}  // namespace snugfit
