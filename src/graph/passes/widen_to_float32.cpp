#include <algorithm>

#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"
#include "graph/passes/retype_as_float32.h"

namespace snugfit {

void widen_to_float32(Graph& graph, bool round) {
  std::unordered_set<std::string> halves;
  for (const auto& [name, type] : graph.types)
    if (type.dtype == DType::Float16) halves.insert(name);
  const auto is_half = [&](const std::string& name) { return halves.contains(name); };
  retype_as_float32(graph, DType::Float16);
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!round || only_moves_values(node) || has_bodies(node) ||
        std::ranges::none_of(node.outputs, is_half))
      return false;
    builder.nodes.push_back(node);
    if (node.name.empty()) builder.nodes.front().name = node.output();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!is_half(node.outputs[i])) continue;
      const std::string exact = builder.fresh(node.outputs[i] + "/unrounded");
      builder.nodes.front().outputs[i] = exact;
      builder.cast(builder.cast(exact, DType::Float16), DType::Float32);
      builder.name_last_output(node.outputs[i]);
    }
    return true;
  });
}

}  // namespace snugfit
