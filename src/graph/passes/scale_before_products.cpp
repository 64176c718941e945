#include "graph/passes/scale_before_products.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snugfit {
namespace {

/// The place of the input that this node shrinks by a constant.
std::optional<size_t> shrunk_input(const Graph& graph, const Node& node) {
  if (!node.is("Mul") && !node.is("Div")) return std::nullopt;
  const size_t place = node.is("Mul") && graph.constant(node.input(0)) != nullptr ? 1 : 0;
  const Tensor* factor = graph.constant(node.input(1 - place));
  if (factor == nullptr || factor->dtype() != DType::Float32 || factor->count() != 1 ||
      factor->shape().size() > 1)
    return std::nullopt;
  const float size = std::abs(*graph.scalar(node.input(1 - place)));
  return (node.is("Mul") ? size < 1 : size > 1) ? std::optional(place) : std::nullopt;
}

bool multiplies_activations(const Graph& graph, const Node& node) {
  const auto dims = graph.type_of(node.input(0)).dims;
  return node.is("MatMul") && dims && dims->size() > 1 &&
         graph.constant(node.input(0)) == nullptr && graph.constant(node.input(1)) == nullptr;
}

}  // namespace

void scale_before_products(Graph& graph) {
  std::unordered_map<std::string, int> uses;
  for_each_body(graph.main, [&](const Body& body) {
    for (const std::string& name : body.outputs) ++uses[name];
    for (const Node& node : body.nodes)
      for (const std::string& name : node.inputs) ++uses[name];
  });
  for_each_body(graph.main, [&](Body& body) {
    std::unordered_map<std::string, Node*> producers;
    for (Node& scaling : body.nodes) {
      producers[scaling.output()] = &scaling;
      const std::optional<size_t> place = shrunk_input(graph, scaling);
      if (!place || uses[scaling.input(*place)] != 1) continue;
      Node* product = producers[scaling.input(*place)];
      if (product == nullptr || !multiplies_activations(graph, *product)) continue;
      std::string scaled = product->output() + "_operand";
      while (uses.contains(scaled) || graph.types.contains(scaled)) scaled += '_';
      graph.types[scaled] = graph.type_of(product->input(0));
      scaling.inputs[*place] = std::exchange(product->inputs[0], scaled);
      product->outputs = std::exchange(scaling.outputs, {scaled});
      std::swap(scaling, *product);
    }
  });
}

}  // namespace snugfit
