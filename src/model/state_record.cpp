#include "model/state_record.h"

#include <algorithm>

#include "base/json.h"

namespace snugfit {

void record_states(const std::vector<State>& states, std::map<std::string, std::string>& metadata) {
  if (states.empty()) return;
  Json record;
  for (const State& state : states)
    record.push_back({{"input", state.input}, {"output", state.output}});
  metadata[kStatesKey] = json_text(record);
}

std::vector<State> recorded_states(const std::map<std::string, std::string>& metadata) {
  const auto entry = metadata.find(kStatesKey);
  if (entry == metadata.end()) return {};
  return in_context(fmt::format("the metadata \"{}\"", kStatesKey), [&] {
    return reading_json("it", [&] {
      std::vector<State> states;
      for (const Json& state : parse_json(entry->second))
        states.push_back(
            {state.at("input").get<std::string>(), state.at("output").get<std::string>()});
      return states;
    });
  });
}

std::vector<State> states_among(std::vector<State> states, const std::vector<std::string>& inputs,
                                const std::vector<std::string>& outputs) {
  std::erase_if(states, [&](const State& state) {
    return std::ranges::count(inputs, state.input) == 0 ||
           std::ranges::count(outputs, state.output) == 0;
  });
  return states;
}

}  // namespace snugfit
