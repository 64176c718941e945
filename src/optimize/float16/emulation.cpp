#include "optimize/float16/emulation.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>

#include "base/floats.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// Core ML stores a norm's epsilon in the norm's own type.
void round_epsilons(Graph& graph) {
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      if (!is_any(node, {"LayerNormalization", "InstanceNormalization", "GroupNormalization",
                         "BatchNormalization"}) ||
          graph.type_of(node.output()).dtype != DType::Float16)
        continue;
      if (const float epsilon = node.get("epsilon", 1e-5F); epsilon > 0)
        node.attributes["epsilon"] = std::max(rounded_to(DType::Float16, epsilon), 0x1p-24F);
    }
  });
}

/// Adds the parts of a fused op that is newer than the graph's opset, and says whether it is one.
bool add_parts(const Node& node, GraphBuilder& to) {
  const int64_t opset = to.graph().opset();
  const std::string& x = node.input(0);
  const auto with = [&](const char* op, const std::string& value, float number) {
    return to.add(op, {value, to.scalar(DType::Float32, number)});
  };
  const auto mean = [&](const std::string& value) {
    return to.add_with_axes("ReduceMean", value, {-1});
  };
  if (node.is("Swish") && opset < 24) {
    to.add("Mul", {x, to.add("Sigmoid", {with("Mul", x, node.get("alpha", 1.0F))})});
  } else if (node.is("Gelu") && opset < 20) {
    std::string step;
    if (node.get<std::string>("approximate", "none") == "tanh") {
      const std::string cube = to.add("Mul", {to.add("Mul", {x, x}), with("Mul", x, 0.044715F)});
      step =
          to.add("Tanh",
                 {with("Mul", to.add("Add", {x, cube}), std::sqrt(2 / std::numbers::pi_v<float>))});
    } else {
      step = to.add("Erf", {with("Div", x, std::numbers::sqrt2_v<float>)});
    }
    to.add("Mul", {with("Mul", x, 0.5F), with("Add", step, 1)});
  } else if ((node.is("RMSNormalization") && opset < 23) ||
             (node.is("LayerNormalization") && opset < 17 && node.integer("axis", -1) == -1)) {
    const std::string centred = node.is("RMSNormalization") ? x : to.add("Sub", {x, mean(x)});
    const std::string variance =
        with("Add", mean(to.add("Mul", {centred, centred})), node.get("epsilon", 1e-5F));
    const std::string scaled =
        to.add("Mul", {to.add("Div", {centred, to.add("Sqrt", {variance})}), node.input(1)});
    if (!node.input(2).empty()) to.add("Add", {scaled, node.input(2)});
  } else {
    return false;
  }
  to.name_last_output(node.output());
  return true;
}

/// Made-up inputs could make a loop run for ever, or a division end the process.
void guard(Node& node, GraphBuilder& to) {
  constexpr float kMostSteps = 4096;
  const Graph& graph = to.graph();
  if (node.is("Loop")) {
    std::string steps = to.scalar(DType::Float32, kMostSteps);
    if (!node.input(0).empty())
      steps = to.add("Min", {to.cast(node.input(0), DType::Float32), steps});
    node.inputs.at(0) = to.cast(steps, DType::Int64);
  }
  if (!is_any(node, {"Div", "Mod"}) || graph.constant(node.input(1)) != nullptr) return;
  const DType dtype = graph.type_of(node.input(1)).dtype.value_or(DType::Float32);
  if (!is_integer(dtype)) return;
  const std::string is_zero = to.add("Not", {to.cast(node.input(1), DType::Bool)});
  node.inputs.at(1) = to.add("Add", {node.input(1), to.cast(is_zero, dtype)});
}

}  // namespace

Graph emulation_of(Graph graph) {
  round_epsilons(graph);
  fix_random_ops(graph);
  widen_to_float32(graph, /*round=*/true);
  rewrite_nodes(graph, add_parts);
  GraphBuilder builder(graph);
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      guard(node, builder);
      builder.nodes.push_back(std::move(node));
    }
    body.nodes = std::exchange(builder.nodes, {});
  });
  return graph;
}

}  // namespace snugfit
