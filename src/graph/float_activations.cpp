#include "graph/float_activations.h"

#include <string_view>

#include "base/text.h"

namespace snugfit {
namespace {

constexpr const char* kKey = "snugfit.float_activations";

}  // namespace

void set_float_activations(Graph& graph, const std::set<std::string>& weights) {
  for (const std::string& weight : weights) graph.metadata[kKey] += weight + '\0';
}

std::set<std::string> take_float_activations(Graph& graph) {
  std::set<std::string> weights;
  if (const auto entry = graph.metadata.extract(kKey))
    for (const std::string_view weight : split(entry.mapped(), '\0'))
      if (!weight.empty()) weights.emplace(weight);
  return weights;
}

}  // namespace snugfit
