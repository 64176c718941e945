#include "graph/passes/guard_phases.h"

#include "base/cast.h"
#include "graph/op_kinds.h"
#include "graph/upstream.h"

namespace snugfit {

bool guard_phases(Graph& graph) {
  if (!any_node(graph, [](const Node& node) { return node.is("Atan"); })) return false;
  std::vector<std::string> tangents;
  for_each_node(graph.main, [&](const Node& node) {
    if (node.is("Atan")) tangents.push_back(node.input(0));
  });
  const auto sources = upstream_of(tangents, GraphIndex(graph), [](const Node& node) {
    return only_moves_values(node) || is_any(node, {"Cast", "Div"});
  });
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!node.is("STFT") || !sources.contains(node.output())) return false;
    const ValueType type = graph.type_of(node.output());
    const std::string spectrum = builder.add(node.op, node.inputs, node.attributes);
    graph.types[spectrum] = type;
    const Tensor offset = float_tensor(type.dtype.value_or(DType::Float32), {2}, {1e-18F, 0});
    builder.add("Add", {spectrum, builder.constant(builder.prefix + "/offset", offset)});
    builder.name_last_output(node.output());
    return true;
  });
}

}  // namespace snugfit
