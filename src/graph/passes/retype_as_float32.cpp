#include "graph/passes/retype_as_float32.h"

#include <algorithm>
#include <unordered_set>

#include "base/cast.h"
#include "graph/editing.h"

namespace snugfit {

void retype_as_float32(Graph& graph, DType narrow) {
  const auto widen = [&](Tensor& tensor) {
    if (tensor.dtype() == narrow) tensor = cast(tensor, DType::Float32);
  };
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      for (auto& [key, attribute] : node.attributes) {
        if (Tensor* tensor = std::get_if<Tensor>(&attribute)) widen(*tensor);
        int64_t* code =
            key == "to" || key.ends_with("dtype") ? std::get_if<int64_t>(&attribute) : nullptr;
        if (code != nullptr && onnx_type(*code) == narrow) *code = onnx_type_code(DType::Float32);
      }
    }
  });
  for (auto& [name, tensor] : graph.constants) widen(tensor);
  for (auto& [name, tensor] : graph.input_defaults) widen(tensor);
  for (auto& [name, type] : graph.types)
    if (type.dtype == narrow) type.dtype = DType::Float32;
}

bool computes_in_float16(const Graph& graph) {
  bool found = false;
  for (const auto& [name, type] : graph.types)
    found = found || (type.dtype == DType::Float16 && graph.constant(name) == nullptr);
  for_each_node(graph.main, [&](const Node& node) {
    found = found || (node.is("Cast") && onnx_type(node.integer("to", 0)) == DType::Float16);
  });
  return found;
}

bool computes_in_bfloat16(const Graph& graph) {
  // Types may not have been inferred yet, so the results of casts are noted on the way.
  std::unordered_set<std::string> values;
  for (const auto& [name, tensor] : graph.constants)
    if (tensor.dtype() == DType::BFloat16) values.insert(name);
  for (const auto& [name, type] : graph.types)
    if (type.dtype == DType::BFloat16) values.insert(name);
  bool found = false;
  for_each_node(graph.main, [&](const Node& node) {
    const auto is_bfloat16 = [&](const std::string& name) { return values.contains(name); };
    if (!node.is("Cast") && !node.is("CastLike")) {
      found = found || std::ranges::any_of(node.inputs, is_bfloat16);
      return;
    }
    if (is_bfloat16(node.input(0)) && std::ranges::count(graph.main.inputs, node.input(0)) > 0)
      found = true;
    if (is_bfloat16(node.input(1)) || onnx_type(node.integer("to", 0)) == DType::BFloat16)
      values.insert(node.output());
  });
  return found;
}

}  // namespace snugfit
