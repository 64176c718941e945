#include "graph/passes/unify_opset.h"

#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

void move_to_input(Node& node, const std::string& attribute, GraphBuilder& builder) {
  const Shape* values = node.find<Shape>(attribute);
  if (values == nullptr || node.inputs.size() != 1) return;
  node.inputs.push_back(builder.integers(*values));
  node.attributes.erase(attribute);
}

/// The changes that leave a node one node.
void update(Node& node, GraphBuilder& builder) {
  const int64_t opset = builder.graph().opset();
  if (is_reduction(node) || is_any(node, {"Squeeze", "Unsqueeze"}))
    move_to_input(node, "axes", builder);
  if (node.is("Split")) move_to_input(node, "split", builder);
  if (node.is("Split") && node.input(1).empty())
    node.attributes.try_emplace("num_outputs", std::ssize(node.outputs));
  if (node.is("Dropout")) node.attributes.erase("ratio");  // which only training reads
  if (node.is("Scatter")) node.op = "ScatterElements";
  if (node.is("GridSample") && node.get<std::string>("mode", "") == "bilinear")
    node.attributes["mode"] = std::string("linear");
  if (node.is("DFT") && opset < 20) {
    node.inputs.resize(2);
    node.inputs.push_back(
        builder.scalar(DType::Int64, static_cast<float>(node.integer("axis", 1))));
    node.attributes.erase("axis");
  }
}

/// Before opset 13, a softmax spans every axis from its own on.
bool flatten_softmax(const Node& node, GraphBuilder& builder) {
  if (!is_any(node, {"Hardmax", "LogSoftmax", "Softmax"})) return false;
  const int64_t axis = node.integer("axis", 1);
  const auto dims = builder.graph().type_of(node.input(0)).dims;
  if (axis == -1 || (dims && axis == std::ssize(*dims) - 1)) return false;
  const std::string rows = builder.add("Flatten", {node.input(0)}, {{"axis", axis}});
  const std::string result = builder.add(node.op, {rows});
  builder.add("Reshape", {result, builder.add("Shape", {node.input(0)})},
              {{"allowzero", int64_t{1}}});
  builder.name_last_output(node.output());
  return true;
}

}  // namespace

bool unify_opset(Graph& graph) {
  if (graph.opset() >= kLoweringOpset) return false;
  GraphBuilder builder(graph);
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) update(node, builder);
  });
  const bool adds_values = graph.opset() < 13 && rewrite_nodes(graph, flatten_softmax);
  graph.opsets[""] = kLoweringOpset;
  return adds_values;
}

}  // namespace snugfit
