#include <algorithm>

#include "base/cast.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {

void widen_to_float32(Graph& graph, bool round) {
  const auto is_half = [&](const std::string& name) {
    return graph.type_of(name).dtype == DType::Float16;
  };
  const auto widen = [](Tensor& tensor) {
    if (tensor.dtype() == DType::Float16) tensor = cast(tensor, DType::Float32);
  };
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      for (auto& [key, attribute] : node.attributes) {
        if (Tensor* tensor = std::get_if<Tensor>(&attribute)) widen(*tensor);
        int64_t* code =
            key == "to" || key.ends_with("dtype") ? std::get_if<int64_t>(&attribute) : nullptr;
        if (code != nullptr && onnx_type(*code) == DType::Float16)
          *code = onnx_type_code(DType::Float32);
      }
    }
  });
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
  for (auto& [name, tensor] : graph.constants) widen(tensor);
  for (auto& [name, type] : graph.types)
    if (type.dtype == DType::Float16) type.dtype = DType::Float32;
}

}  // namespace snugfit
