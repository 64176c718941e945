#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

/// A package holds a state only as fp16, in a fixed shape, and from iOS 18. An integer state is
/// held exactly, as three digits in base 2,048 along a new first axis.
namespace snugfit::coreml {

namespace pb {
class Model;
}

/// A state that the package holds itself.
struct HeldState : State {
  bool has_digits = false;
};

/// Chooses the states that the package can hold, and gives their ports the type in which it does.
/// The others stay an input and an output, and get a warning.
std::vector<HeldState> hold_states(Graph& graph, const GraphTools& tools,
                                   std::vector<std::string>& warnings);

/// Adds to the package's metadata what `restore_states` needs. `port_names` has the package's name
/// for each port of the graph.
void record_states_in(pb::Model& model, const Graph& graph, const std::vector<HeldState>& held,
                      const std::map<std::string, std::string>& port_names);

/// Gives a lifted graph the states that the package does not hold itself, and its integer states
/// their own type.
void restore_states(Graph& graph);

}  // namespace snugfit::coreml
