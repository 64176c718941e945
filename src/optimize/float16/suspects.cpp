#include "optimize/float16/suspects.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <unordered_set>
#include <utility>

#include "graph/editing.h"
#include "graph/multiply_adds.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Rounding to fp16 gives about this relative error.
constexpr double kRounding = 2e-4;

bool touches(const Node& node, const std::function<bool(const std::string&)>& test) {
  return std::ranges::any_of(node.inputs, test) || std::ranges::any_of(node.outputs, test);
}

/// Adds the op, and those in its bodies, since nothing is known of the values there.
void add_op(const Node& node, Float32Reason reason, bool with_products, Float32Reasons& ops) {
  const auto add = [&](const Node& each) {
    if (with_products || !has_multiply_adds(each)) ops.emplace(each.output(), reason);
  };
  add(node);
  for (const auto& [key, attribute] : node.attributes)
    if (const Body* body = std::get_if<Body>(&attribute)) for_each_node(*body, add);
}

/// Adds `nodes`, and the ops that are fewer than `depth` steps before them.
void add_upstream(std::vector<const Node*> nodes, int depth, bool with_products,
                  const GraphIndex& index, Float32Reasons& ops) {
  std::unordered_set<const Node*> seen(nodes.begin(), nodes.end());
  for (; depth > 0 && !nodes.empty(); --depth) {
    std::vector<const Node*> earlier;
    while (!nodes.empty()) {
      const Node& node = *nodes.back();
      nodes.pop_back();
      add_op(node, Float32Reason::LostDigits, with_products, ops);
      if (!with_products && has_multiply_adds(node)) continue;
      // Moving values is no step, since it rounds nothing.
      std::vector<const Node*>& next = only_moves_values(node) || node.is("Cast") ? nodes : earlier;
      for (const std::string& input : names_read_by(node))
        if (const Node* producer = index.producer(input);
            producer != nullptr && !producer->is("Shape") && seen.insert(producer).second)
          next.push_back(producer);
    }
    nodes = std::move(earlier);
  }
}

}  // namespace

Float32Reasons overflowing_ops(const Graph& graph, const Peaks& peaks) {
  constexpr float kSafePeak = 32752;  // half of fp16's range, for inputs that were not tried
  const auto is_large = [&](const std::string& name) {
    const auto found = peaks.find(name);
    return found != peaks.end() && found->second > kSafePeak;
  };
  Float32Reasons ops;
  for_each_node(graph.main, [&](const Node& node) {
    if (touches(node, is_large)) ops.emplace(node.output(), Float32Reason::Overflow);
  });
  return ops;
}

std::vector<const Node*> suspects(const Graph& graph, const Trace& reference,
                                  const Trace& candidate) {
  constexpr double kLeastError = 2.5e-3;
  constexpr double kLeastGain = 2.5;
  const auto largest_error = [&](const std::vector<std::string>& names) {
    double error = kRounding;
    for (const std::string& name : names)
      error = std::max(error, reference.error_in(candidate, name));
    return error;
  };
  std::vector<std::pair<double, const Node*>> gains;
  for (const Node& node : graph.main.nodes) {
    const double error = largest_error(node.outputs);
    const double gain = error / largest_error(names_read_by(node));
    const bool decides = !is_float(graph.type_of(node.output()).dtype.value_or(DType::Float32));
    if (error > kLeastError && gain > kLeastGain && !decides) gains.emplace_back(gain, &node);
  }
  std::ranges::stable_sort(gains, std::greater(), [](const auto& entry) { return entry.first; });
  std::vector<const Node*> nodes;
  for (const auto& [gain, node] : gains) nodes.push_back(node);
  return nodes;
}

std::vector<Float32Reasons> possible_repairs(const Graph& graph, const Trace& reference,
                                             const Trace& candidate) {
  const auto underflows = [&](const std::string& name) {
    const Fingerprint* value = reference.find(name);
    return value != nullptr && value->rms() > 0 && value->rms() < 0x1p-15;
  };
  const GraphIndex index(graph);
  const std::vector<const Node*> nodes = suspects(graph, reference, candidate);
  std::vector<Float32Reasons> repairs;
  for (const bool with_products : {false, true}) {
    for (const int depth : {1, 2, 4, 8}) {
      Float32Reasons& ops = repairs.emplace_back();
      for (const Node& node : graph.main.nodes)
        if (touches(node, underflows)) add_op(node, Float32Reason::Underflow, with_products, ops);
      add_upstream(nodes, depth, with_products, index, ops);
    }
    // Many small errors may add up, with no op at fault.
    Float32Reasons everything = repairs.back();
    for (const Node& node : graph.main.nodes)
      add_op(node, Float32Reason::LostDigits, with_products, everything);
    repairs.push_back(std::move(everything));
  }
  return repairs;
}

}  // namespace snugfit
