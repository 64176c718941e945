#include "optimize/transform.h"

#include <unordered_map>

#include "codec/rotation.h"
#include "graph/layers.h"
#include "graph/rotate_last_axis.h"

namespace snugfit {
namespace {

void change_inputs(const std::vector<Transform::InputChange>& changes, Graph& graph) {
  std::unordered_map<std::string, size_t> change_of;
  for (size_t i = 0; i < changes.size(); ++i)
    for (const std::string& weight : changes[i].weights) change_of[weight] = i;
  std::vector<std::string> changed(changes.size());
  std::string matrix;
  const GraphIndex index(graph);
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const std::optional<GraphLayer> layer = layer_of(node, 1, graph, index);
    const auto found = layer ? change_of.find(layer->weight.name) : change_of.end();
    if (found == change_of.end()) return false;
    std::string& input = changed[found->second];
    if (input.empty()) {
      const Transform::InputChange& change = changes[found->second];
      input = node.input(0);
      if (change.factors)
        input = builder.add(
            "Mul", {input, builder.constant(found->first + ".input_scales", *change.factors)});
      if (change.rotates && matrix.empty())
        matrix = builder.constant("snugfit.hadamard", rotation_matrix());
      if (change.rotates) input = rotate_last_axis(input, matrix, builder);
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
  change_inputs(transform.input_changes, graph);
  rename(transform.changed_values, graph);
}

}  // namespace snugfit
