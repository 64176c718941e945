#include <algorithm>

#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// The value that the node's output equals, if there is one.
std::string same_value(const Node& node, const Graph& graph, const GraphIndex& index) {
  const std::string& input = node.input(0);
  if (node.is("Identity") || (node.is("Concat") && node.inputs.size() == 1)) return input;
  if (node.is("Dropout")) {
    const bool training = !node.input(2).empty() && graph.scalar(node.input(2)) != 0.0F;
    return training || !index.users(node.output(1)).empty() || index.is_output(node.output(1))
               ? ""
               : input;
  }
  if (node.is("Cast")) {
    const std::optional<DType> dtype = graph.type_of(input).dtype;
    return dtype && dtype == onnx_type(node.integer("to", 0)) ? input : "";
  }
  if (is_any(node, {"Reshape", "Expand", "Flatten", "Tile"})) {
    const std::optional<Shape> shape = graph.type_of(input).static_shape();
    return shape && shape == graph.type_of(node.output()).static_shape() ? input : "";
  }
  const Shape* order = node.is("Transpose") ? node.find<Shape>("perm") : nullptr;
  if (order == nullptr) return {};
  if (std::ranges::is_sorted(*order)) return input;
  const Node* before = index.producer(input, "Transpose");
  const Shape earlier = before != nullptr ? before->get<Shape>("perm", {}) : Shape{};
  if (earlier.size() != order->size()) return {};
  for (int64_t axis = 0; axis < std::ssize(earlier); ++axis)
    if ((*order)[axis] < 0 || (*order)[axis] >= std::ssize(earlier) ||
        earlier[(*order)[axis]] != axis)
      return {};
  return before->input(0);
}

}  // namespace

bool remove_identities(Graph& graph) {
  const GraphIndex index(graph);
  std::unordered_map<std::string, std::string> replacements;
  const bool changed = rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const std::string same = same_value(node, graph, index);
    if (same.empty() || node.output().empty()) return false;
    if (!index.is_output(node.output())) return replacements.emplace(node.output(), same).second;
    if (node.is("Identity")) return false;  // an output needs a node to give it its name
    builder.add("Identity", {same});
    builder.name_last_output(node.output());
    return true;
  });
  replace_uses(graph, replacements);
  return changed;
}

}  // namespace snugfit
