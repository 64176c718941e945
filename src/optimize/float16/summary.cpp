#include "optimize/float16/summary.h"

#include <array>
#include <map>
#include <string_view>

namespace snugfit {
namespace {

/// In the order of `Float32Reason`.
constexpr auto kReasons = std::to_array<std::string_view>({
    "angles from positions or time",
    "small values that a logarithm, root or division magnifies",
    "filters before a log spectrum",
    "a product that a large constant divides",
    "integer arithmetic",
    "running sums and sums of squares",
    "constants that fp16 cannot hold",
    "no fp16 form",
    "the architecture asks for it",
    "overflow in the trial",
    "underflow in the trial",
    "lost digits in the trial",
});

}  // namespace

Float16Result summarize_islands(const Graph& graph, const Float32Islands& islands,
                                const ElementCounts& counts) {
  constexpr size_t kNamed = 8;
  Float16Result result;
  std::map<Float32Reason, OpGroup> groups;
  double all = 0;
  double in_float32 = 0;
  for_each_node(graph.main, [&](const Node& node) {
    const double cost = multiply_adds(graph, node, counts);
    all += cost;
    const bool is_float32 = computes_in_float32(graph, node);
    if (is_float32 || graph.type_of(node.output()).dtype == DType::Float16) ++result.ops;
    const auto reason = islands.reasons.find(node.output());
    if (!is_float32 || reason == islands.reasons.end()) return;
    in_float32 += cost;
    ++result.float32_ops;
    OpGroup& group = groups[reason->second];
    group.reason = kReasons.at(static_cast<size_t>(reason->second));
    ++group.count;
    if (group.names.size() < kNamed) group.names.push_back(node.output());
  });
  result.float32_share = all > 0 ? in_float32 / all : 0;
  for (auto& [reason, group] : groups) result.in_float32.push_back(std::move(group));
  return result;
}

}  // namespace snugfit
