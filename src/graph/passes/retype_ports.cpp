#include "graph/passes/retype_ports.h"

#include <algorithm>

#include "base/cast.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// Gives the value of a port another name within the graph, and returns that name.
std::string renamed_within(Graph& graph, GraphBuilder& builder, const std::string& port) {
  const std::string inner = builder.fresh(port + "/within");
  graph.types[inner] = graph.type_of(port);
  replace_uses(graph, {{port, inner}});
  for (Node& node : graph.main.nodes) std::ranges::replace(node.outputs, port, inner);
  if (auto constant = graph.constants.extract(port))
    graph.constants.emplace(inner, std::move(constant.mapped()));
  return inner;
}

bool is_cast_to(const Node& node, DType dtype) {
  return node.is("Cast") && onnx_type(node.integer("to", 0)) == dtype;
}

/// fp16 values that are widened and narrowed again are what they were.
void remove_round_trips(Graph& graph) {
  const GraphIndex index(graph);
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const Node* widening = index.producer(node.input(0), "Cast");
    if (widening == nullptr || !is_cast_to(*widening, DType::Float32) ||
        graph.type_of(widening->input(0)).dtype != DType::Float16 ||
        !is_cast_to(node, DType::Float16))
      return false;
    builder.add("Identity", {widening->input(0)});
    builder.name_last_output(node.output());
    return true;
  });
}

}  // namespace

void retype_input(Graph& graph, const std::string& name, ValueType type,
                  const Conversion& to_old_type) {
  GraphBuilder builder(graph);
  const std::string inner = renamed_within(graph, builder, name);
  graph.types[name] = std::move(type);
  to_old_type(builder, name);
  builder.name_last_output(inner);
  graph.main.nodes.insert(graph.main.nodes.begin(), builder.nodes.begin(), builder.nodes.end());
}

void retype_output(Graph& graph, const std::string& name, ValueType type,
                   const Conversion& to_new_type) {
  GraphBuilder builder(graph);
  to_new_type(builder, renamed_within(graph, builder, name));
  builder.name_last_output(name);
  graph.types[name] = std::move(type);
  graph.main.nodes.insert(graph.main.nodes.end(), builder.nodes.begin(), builder.nodes.end());
}

void narrow_ports(Graph& graph, const std::vector<std::string>& names) {
  const auto cast_to = [](DType dtype) {
    return [dtype](GraphBuilder& builder, const std::string& x) { return builder.cast(x, dtype); };
  };
  for (const std::string& name : names) {
    ValueType type = graph.type_of(name);
    if (type.dtype != DType::Float32) continue;
    type.dtype = DType::Float16;
    if (const auto value = graph.input_defaults.find(name); value != graph.input_defaults.end())
      value->second = cast(value->second, DType::Float16);
    if (std::ranges::count(graph.main.inputs, name) > 0)
      retype_input(graph, name, type, cast_to(DType::Float32));
    else
      retype_output(graph, name, type, cast_to(DType::Float16));
  }
  remove_round_trips(graph);
  remove_identities(graph);
  remove_dead_code(graph);
}

}  // namespace snugfit
