#include "graph/passes/scale_before_products.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace snugfit {
namespace {

/// The factor of attention's scores is larger than this. A smaller one could flush an operand to
/// zero.
constexpr float kLeastMovedFactor = 0x1p-7F;

bool multiplies_activations(const Graph& graph, const Node& node) {
  const auto dims = graph.type_of(node.input(0)).dims;
  return node.is("MatMul") && dims && dims->size() > 1 &&
         graph.constant(node.input(0)) == nullptr && graph.constant(node.input(1)) == nullptr;
}

}  // namespace

std::optional<Shrinking> shrinking_of(const Graph& graph, const Node& node) {
  if (!node.is("Mul") && !node.is("Div")) return std::nullopt;
  const size_t place = node.is("Mul") && graph.constant(node.input(0)) != nullptr ? 1 : 0;
  const Tensor* factor = graph.constant(node.input(1 - place));
  if (factor == nullptr || factor->dtype() != DType::Float32 || factor->count() != 1 ||
      factor->shape().size() > 1)
    return std::nullopt;
  const float given = std::abs(*graph.scalar(node.input(1 - place)));
  const float size = node.is("Mul") ? given : 1 / given;
  return size < 1 ? std::optional(Shrinking{place, size >= kLeastMovedFactor}) : std::nullopt;
}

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
      const std::optional<Shrinking> shrinking = shrinking_of(graph, scaling);
      if (!shrinking || !shrinking->can_move || uses[scaling.input(shrinking->input)] != 1)
        continue;
      Node* product = producers[scaling.input(shrinking->input)];
      if (product == nullptr || !multiplies_activations(graph, *product)) continue;
      std::string scaled = product->output() + "_operand";
      while (uses.contains(scaled) || graph.types.contains(scaled)) scaled += '_';
      graph.types[scaled] = graph.type_of(product->input(0));
      scaling.inputs[shrinking->input] = std::exchange(product->inputs[0], scaled);
      product->outputs = std::exchange(scaling.outputs, {scaled});
      std::swap(scaling, *product);
    }
  });
}

}  // namespace snugfit
