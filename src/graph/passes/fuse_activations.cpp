#include <array>
#include <cmath>
#include <numbers>

#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// Coefficients of 1, x, x² and x³.
using Cubic = std::array<double, 4>;

/// Exporters order and group an activation's factors in many ways, so we compare what they come to.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), index_(graph) {}

  std::optional<Node> fused(const Node& product) const {
    Factors factors;
    if (!is_any(product, {"Mul", "Div"}) || !gather(product, factors, 0) ||
        factors.values.size() != 2)
      return std::nullopt;
    for (const size_t i : {0, 1}) {
      const std::string& x = factors.values[i];
      const std::string& gate = factors.values[1 - i];
      const std::optional<DType> dtype = graph_.type_of(x).dtype;
      if (dtype != DType::Float32 && dtype != DType::Float16) continue;
      const double tolerance = dtype == DType::Float16 ? 1e-3 : 1e-5;
      const auto is = [&](const Node* function, const Cubic& argument) {
        return function != nullptr &&
               is_close(polynomial(function->input(0), x, 0), argument, tolerance);
      };
      if (factors.constant == 1 && is(index_.producer(gate, "Sigmoid"), {0, 1}))
        return Node{"Swish", {x}};
      const Node* sum = index_.producer(gate, "Add");
      if (factors.constant != 0.5 || sum == nullptr) continue;
      const std::string curve = number(sum->input(0)) == 1.0F   ? sum->input(1)
                                : number(sum->input(1)) == 1.0F ? sum->input(0)
                                                                : "";
      const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
      if (is(index_.producer(curve, "Erf"), {0, 1 / std::numbers::sqrt2})) return Node{"Gelu", {x}};
      if (is(index_.producer(curve, "Tanh"), {0, slope, 0, 0.044715 * slope}))
        return Node{"Gelu", {x}, {}, {{"approximate", std::string("tanh")}}};
    }
    return std::nullopt;
  }

 private:
  struct Factors {
    double constant = 1;
    std::vector<std::string> values;
  };

  static bool is_close(const std::optional<Cubic>& found, const Cubic& wanted, double tolerance) {
    for (size_t i = 0; found && i < wanted.size(); ++i)
      if (!(std::abs((*found)[i] - wanted[i]) <= tolerance * wanted[i])) return false;
    return found.has_value();
  }

  /// A constant of higher rank would broadcast the result.
  std::optional<float> number(const std::string& name) const {
    const Tensor* tensor = graph_.constant(name);
    return tensor != nullptr && tensor->rank() <= 1 ? graph_.scalar(name) : std::nullopt;
  }

  bool gather(const Node& node, Factors& factors, int depth) const {
    const std::optional<float> divisor = number(node.input(1));
    if (node.is("Div") && !divisor) return false;
    if (node.is("Div")) factors.constant /= *divisor;
    for (size_t i = 0; i < (node.is("Div") ? 1 : 2); ++i) {
      const std::string& input = node.input(i);
      const Node* inner = index_.producer(input);
      if (const std::optional<float> constant = number(input))
        factors.constant *= *constant;
      else if (depth > 1 || inner == nullptr || !is_any(*inner, {"Mul", "Div"}) ||
               !index_.has_one_use(input) || !gather(*inner, factors, depth + 1))
        factors.values.push_back(input);
    }
    return true;
  }

  static std::optional<Cubic> multiplied(const Cubic& a, const Cubic& b) {
    Cubic product{};
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j < b.size(); ++j) {
        if (a[i] * b[j] == 0) continue;
        if (i + j >= product.size()) return std::nullopt;
        product[i + j] += a[i] * b[j];
      }
    }
    return product;
  }

  std::optional<Cubic> polynomial(const std::string& value, const std::string& x, int depth) const {
    if (value == x) return Cubic{0, 1};
    if (const std::optional<float> constant = number(value)) return Cubic{*constant};
    const Node* node = index_.producer(value);
    if (node == nullptr || depth > 5 || !is_any(*node, {"Add", "Mul", "Div", "Pow"}))
      return std::nullopt;
    const std::optional<Cubic> a = polynomial(node->input(0), x, depth + 1);
    const std::optional<Cubic> b = a ? polynomial(node->input(1), x, depth + 1) : std::nullopt;
    if (!b) return std::nullopt;
    if (node->is("Add"))
      return Cubic{(*a)[0] + (*b)[0], (*a)[1] + (*b)[1], (*a)[2] + (*b)[2], (*a)[3] + (*b)[3]};
    if (node->is("Mul")) return multiplied(*a, *b);
    const std::optional<float> operand = number(node->input(1));
    if (!operand) return std::nullopt;
    if (node->is("Div")) return multiplied(*a, {1 / double{*operand}});
    const std::optional<Cubic> square = multiplied(*a, *a);
    return *operand == 2             ? square
           : *operand == 3 && square ? multiplied(*square, *a)
                                     : std::nullopt;
  }

  const Graph& graph_;
  const GraphIndex index_;
};

}  // namespace

bool fuse_activations(Graph& graph, int64_t newest_opset) {
  const Matcher matcher(graph);
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    std::optional<Node> fused = matcher.fused(node);
    if (!fused || newest_opset < (fused->op == "Gelu" ? 20 : 24)) return false;
    fused->outputs = node.outputs;
    fused->name = node.name;
    builder.nodes.push_back(std::move(*fused));
    return true;
  });
}

}  // namespace snugfit
