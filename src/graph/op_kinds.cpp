#include "graph/op_kinds.h"

#include <algorithm>

namespace snugfit {

bool any_node(const Graph& graph, const std::function<bool(const Node&)>& test) {
  bool found = false;
  for_each_node(graph.main, [&](const Node& node) { found = found || test(node); });
  return found;
}

bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::find(ops, node.op) != ops.end();
}

bool only_moves_values(const Node& node) {
  return is_any(node, {"Compress", "Concat",  "ConstantOfShape", "DepthToSpace", "Expand",
                       "Flatten",  "Gather",  "GatherElements",  "GatherND",     "Identity",
                       "Pad",      "Reshape", "Slice",           "SpaceToDepth", "Split",
                       "Squeeze",  "Tile",    "Transpose",       "Trilu",        "Unsqueeze",
                       "Where"});
}

bool is_elementwise(const Node& node) {
  return is_any(node, {"Abs",
                       "Acos",
                       "Acosh",
                       "Add",
                       "Asin",
                       "Asinh",
                       "Atan",
                       "Atanh",
                       "Cast",
                       "Ceil",
                       "Clip",
                       "Cos",
                       "Cosh",
                       "Div",
                       "Elu",
                       "Equal",
                       "Erf",
                       "Exp",
                       "Floor",
                       "Gelu",
                       "Greater",
                       "GreaterOrEqual",
                       "HardSigmoid",
                       "HardSwish",
                       "IsNaN",
                       "LeakyRelu",
                       "Less",
                       "LessOrEqual",
                       "Log",
                       "Max",
                       "Mean",
                       "Min",
                       "Mish",
                       "Mod",
                       "Mul",
                       "Neg",
                       "PRelu",
                       "Pow",
                       "Reciprocal",
                       "Relu",
                       "Round",
                       "Selu",
                       "Sigmoid",
                       "Sign",
                       "Sin",
                       "Sinh",
                       "Softplus",
                       "Softsign",
                       "Sqrt",
                       "Sub",
                       "Sum",
                       "Swish",
                       "Tan",
                       "Tanh",
                       "ThresholdedRelu"});
}

bool is_reduction(const Node& node) { return node.domain.empty() && node.op.starts_with("Reduce"); }

bool is_random(const Node& node) {
  return node.op.starts_with("Random") || is_any(node, {"Bernoulli", "Multinomial", "Dropout"});
}

bool has_bodies(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const auto& entry) {
    return std::holds_alternative<Body>(entry.second);
  });
}

}  // namespace snugfit
