#include "optimize/transform.h"

#include <unordered_map>

#include "graph/layers.h"

namespace snugfit {
namespace {

void add_scalings(const std::vector<Transform::InputScaling>& scalings, Graph& graph) {
  std::unordered_map<std::string, size_t> scaling_of;
  for (size_t i = 0; i < scalings.size(); ++i)
    for (const std::string& weight : scalings[i].weights) scaling_of[weight] = i;
  std::vector<std::string> scaled(scalings.size());
  const GraphIndex index(graph);
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const std::optional<GraphLayer> layer = layer_of(node, 1, graph, index);
    const auto found = layer ? scaling_of.find(layer->weight.name) : scaling_of.end();
    if (found == scaling_of.end()) return false;
    std::string& input = scaled[found->second];
    if (input.empty()) {
      const std::string factors =
          builder.constant(found->first + ".input_scales", scalings[found->second].factors);
      input = builder.add("Mul", {node.input(0), factors});
    }
    builder.nodes.emplace_back(node).inputs[0] = input;
    return true;
  });
}

/// Values that change get new names, so that no comparison pairs them with the source's.
void rename(const std::set<std::string>& values, Graph& graph) {
  GraphBuilder builder(graph);
  std::unordered_map<std::string, std::string> renamed;
  for (Node& node : graph.main.nodes) {
    if (!values.contains(node.output())) continue;
    const std::string name = renamed[node.output()] = builder.fresh(node.output() + "/evened");
    node.outputs[0] = name;
  }
  replace_uses(graph, renamed);
}

}  // namespace

void apply(const Transform& transform, Graph& graph) {
  for (const auto& [name, values] : transform.values) graph.constants.at(name) = values;
  add_scalings(transform.scalings, graph);
  rename(transform.changed_values, graph);
}

}  // namespace snugfit
