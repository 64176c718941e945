#include "graph/passes/split_scaled_quotients.h"

#include <numeric>

#include "base/cast.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Zero unless the value is a constant of one positive int64 that fits in 32 bits.
int64_t positive_constant(const Graph& graph, const std::string& name) {
  const Tensor* constant = graph.constant(name);
  if (constant == nullptr || constant->dtype() != DType::Int64 || constant->count() != 1) return 0;
  const int64_t value = to_integers(*constant).front();
  return value > 0 && value <= INT32_MAX ? value : 0;
}

}  // namespace

bool split_scaled_quotients(Graph& graph) {
  const auto divides = [&](const Node& node) {
    return node.is("Div") && positive_constant(graph, node.input(1)) > 0;
  };
  if (!any_node(graph, divides)) return false;
  const GraphIndex index(graph);
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const Node* product = divides(node) ? index.producer(node.input(0), "Mul") : nullptr;
    if (product == nullptr || !index.has_one_use(node.input(0))) return false;
    const size_t side = positive_constant(graph, product->input(1)) > 0 ? 1 : 0;
    const int64_t factor = positive_constant(graph, product->input(side));
    const int64_t divisor = positive_constant(graph, node.input(1));
    const int64_t common = std::gcd(factor, divisor);
    if (factor < 2 || (factor / common) * (divisor / common) > INT32_MAX) return false;
    // Each keeps the shape of the constant that it stands for, which may add axes to the result.
    const auto reduced = [&](const std::string& name, int64_t value) {
      return builder.constant(
          name, Tensor::of(DType::Int64, graph.constant(name)->shape(), Shape{value / common}));
    };
    const std::string& x = product->input(1 - side);
    const std::string c = reduced(product->input(side), factor);
    const std::string q = reduced(node.input(1), divisor);
    const std::string whole = builder.add("Mul", {builder.add("Div", {x, q}), c});
    const std::string rest = builder.add("Mod", {x, q}, {{"fmod", int64_t{1}}});
    builder.add("Add", {whole, builder.add("Div", {builder.add("Mul", {rest, c}), q})});
    builder.name_last_output(node.output());
    return true;
  });
}

}  // namespace snugfit
