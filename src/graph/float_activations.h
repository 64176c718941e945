#pragma once

#include <set>
#include <string>

#include "graph/graph.h"

/// A graph can name the weights whose layers must not have their inputs rounded by rows. The list
/// travels in its metadata, to a writer that takes it out again.
namespace snugfit {

/// In a smaller layer, the ops that round or rescale its input take longer than the layer does.
constexpr int64_t kFewestWeightsToRoundInputs = 1 << 14;

void set_float_activations(Graph& graph, const std::set<std::string>& weights);
std::set<std::string> take_float_activations(Graph& graph);

}  // namespace snugfit
