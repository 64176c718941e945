#include "base/cast.h"
#include "graph/editing.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

struct Norm {
  std::string input;
  float epsilon;
  bool centered;
  std::string scale;
  std::string bias;
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), index_(graph) {}

  /// The longest norm that ends in this value: with its bias, with its scale, or bare.
  std::optional<Norm> norm(const std::string& value) const {
    for (const auto& [inner, bias] : operands(value, "Add")) {
      std::optional<Norm> found = scaled(inner);
      if (found && found->centered && is_vector_for(bias, *found)) {
        found->bias = bias;
        return found;
      }
    }
    const std::optional<Norm> found = scaled(value);
    return found ? found : bare(value);
  }

 private:
  /// Both orders of a commutative op's operands; none if another op made the value.
  std::vector<std::pair<std::string, std::string>> operands(const std::string& value,
                                                            std::string_view op) const {
    const Node* node = index_.producer(value, op);
    if (node == nullptr) return {};
    return {{node->input(0), node->input(1)}, {node->input(1), node->input(0)}};
  }

  bool is_number(const std::string& name, float number) const {
    return graph_.scalar(name) == number && graph_.constant(name)->rank() <= 1;
  }

  bool is_vector_for(const std::string& name, const Norm& norm) const {
    const Tensor* vector = graph_.constant(name);
    if (vector == nullptr || vector->rank() != 1 || vector->count() < 2) return false;
    if (!norm.scale.empty()) return vector->count() == graph_.constant(norm.scale)->count();
    const Shape sizes = graph_.type_of(norm.input).sizes().value_or(Shape{-1});
    return !sizes.empty() && (sizes.back() < 0 || sizes.back() == vector->count());
  }

  /// What the value is the mean of, over the last axis; else empty.
  std::string averaged(const std::string& value) const {
    const Node* mean = index_.producer(value, "ReduceMean");
    const std::optional<Shape> axes =
        mean != nullptr ? graph_.integers(*mean, "axes", 1) : std::nullopt;
    if (!axes || axes->size() != 1 || mean->integer("keepdims", 1) == 0) return {};
    const auto dims = graph_.type_of(mean->input(0)).dims;
    return axes->front() == -1 || (dims && axes->front() + 1 == std::ssize(*dims)) ? mean->input(0)
                                                                                   : "";
  }

  std::string squared(const std::string& value) const {
    if (const Node* power = index_.producer(value, "Pow"))
      return is_number(power->input(1), 2) ? power->input(0) : "";
    const Node* product = index_.producer(value, "Mul");
    return product != nullptr && product->input(0) == product->input(1) ? product->input(0) : "";
  }

  /// x, if the value is x - mean(x).
  std::string uncentered(const std::string& value) const {
    const Node* difference = index_.producer(value, "Sub");
    return difference != nullptr && averaged(difference->input(1)) == difference->input(0)
               ? difference->input(0)
               : "";
  }

  /// numerator / sqrt(mean(numerator²) + epsilon)
  std::optional<Norm> quotient(const std::string& numerator, const std::string& denominator) const {
    const Node* root = index_.producer(denominator, "Sqrt");
    if (root == nullptr) return std::nullopt;
    for (const auto& [mean, epsilon] : operands(root->input(0), "Add")) {
      const std::optional<float> small = graph_.scalar(epsilon);
      const std::string base = squared(averaged(mean));
      if (!small || !is_number(epsilon, *small) || base.empty()) continue;
      if (const std::string x = uncentered(numerator); !x.empty() && x == uncentered(base))
        return Norm{x, *small, true};
      if (base == numerator) return Norm{numerator, *small, false};
    }
    return std::nullopt;
  }

  std::optional<Norm> bare(const std::string& value) const {
    if (const Node* division = index_.producer(value, "Div"))
      return quotient(division->input(0), division->input(1));
    for (const auto& [numerator, inverse] : operands(value, "Mul")) {
      const Node* reciprocal = index_.producer(inverse, "Reciprocal");
      const Node* division = index_.producer(inverse, "Div");
      const std::string denominator = reciprocal != nullptr ? reciprocal->input(0)
                                      : division != nullptr && is_number(division->input(0), 1)
                                          ? division->input(1)
                                          : "";
      if (std::optional<Norm> found = quotient(numerator, denominator)) return found;
    }
    return std::nullopt;
  }

  std::optional<Norm> scaled(const std::string& value) const {
    for (const auto& [inner, scale] : operands(value, "Mul")) {
      std::optional<Norm> found = bare(inner);
      if (!found || !is_vector_for(scale, *found)) continue;
      found->scale = scale;
      return found;
    }
    return std::nullopt;
  }

  const Graph& graph_;
  const GraphIndex index_;
};

}  // namespace

// Each stage of a norm is replaced; the shorter ones then are dead code.
bool fuse_norms(Graph& graph, int64_t newest_opset) {
  const Matcher matcher(graph);
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const std::optional<Norm> norm = matcher.norm(node.output());
    if (!norm || newest_opset < (norm->centered ? 17 : 23)) return false;
    const ValueType type = graph.type_of(norm->input);
    const int64_t width = !norm->scale.empty()               ? graph.constant(norm->scale)->count()
                          : type.dims && !type.dims->empty() ? type.dims->back().size
                                                             : -1;
    if (width < 1 || width > 1 << 24 ||
        (type.dtype != DType::Float32 && type.dtype != DType::Float16))
      return false;
    const auto or_filled = [&](const std::string& name, float value) {
      return !name.empty()
                 ? name
                 : builder.constant(builder.prefix + "/neutral",
                                    float_tensor(*type.dtype, {width}, std::vector(width, value)));
    };
    std::vector<std::string> inputs{norm->input, or_filled(norm->scale, 1)};
    if (norm->centered) inputs.push_back(or_filled(norm->bias, 0));
    builder.nodes.push_back({norm->centered ? "LayerNormalization" : "RMSNormalization",
                             inputs,
                             node.outputs,
                             {{"axis", int64_t{-1}}, {"epsilon", norm->epsilon}},
                             node.name});
    return true;
  });
}

}  // namespace snugfit
