#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

/// No format can say which output feeds which input, so a file's metadata lists the pairs.
namespace snugfit {

constexpr const char* kStatesKey = "snugfit.states";

/// Adds nothing if there are no states.
void record_states(const std::vector<State>& states, std::map<std::string, std::string>& metadata);

/// Throws if the record is malformed.
std::vector<State> recorded_states(const std::map<std::string, std::string>& metadata);

/// Leaves out the states whose ports are gone, as after another tool has edited the file.
std::vector<State> states_among(std::vector<State> states, const std::vector<std::string>& inputs,
                                const std::vector<std::string>& outputs);

}  // namespace snugfit
