#include "pipeline/precision.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/passes/narrow_to_float16.h"
#include "graph/passes/passes.h"
#include "graph/passes/reorder_attention.h"
#include "graph/passes/retype_ports.h"
#include "optimize/float16/summary.h"
#include "pipeline/float16_trial.h"

namespace snugfit {
namespace {

/// Weights that are only stored as fp16 count too.
bool has_float16(const Graph& graph) {
  return std::ranges::any_of(
      graph.types, [](const auto& entry) { return entry.second.dtype == DType::Float16; });
}

/// Whether an op stays in fp32 because fp16 could not even hold what it reads.
bool needs_float32_operands(Float32Reason reason) {
  using enum Float32Reason;
  return reason == Angle || reason == IntegerArithmetic || reason == Overflow ||
         reason == Underflow || reason == LostDigits;
}

/// The float inputs and outputs that fp16 is known to suit. Each other one gets a warning.
std::vector<std::string> ports_to_narrow(const Graph& graph, const Float32Islands& islands,
                                         std::vector<std::string>& warnings) {
  const GraphIndex index(graph);
  std::set<std::string> wide;
  for (const std::string& input : graph.main.inputs)
    for (const Node* reader : index.users(input))
      if (const auto found = islands.reasons.find(reader->output());
          found != islands.reasons.end() && needs_float32_operands(found->second))
        wide.insert(input);
  for (const std::string& output : graph.main.outputs)
    if (const Node* maker = index.producer(output);
        maker != nullptr && islands.reasons.contains(maker->output()))
      wide.insert(output);
  // The app feeds a state's output to its input, so they have one type.
  for (const State& state : graph.states)
    if (wide.contains(state.input) || wide.contains(state.output))
      wide.insert({state.input, state.output});
  std::vector<std::string> narrow;
  for (const auto* ports : {&graph.main.inputs, &graph.main.outputs})
    for (const std::string& port : *ports) {
      if (graph.type_of(port).dtype != DType::Float32) continue;
      if (wide.contains(port))
        warnings.push_back(
            fmt::format("\"{}\" stays fp32, since fp16 may not hold its values", port));
      else
        narrow.push_back(port);
    }
  return narrow;
}

}  // namespace

std::optional<DType> precision_for(const Lowering& lowering, const FormatSettings& settings) {
  return settings.precision ? settings.precision : lowering.precision;
}

Narrowed fuse_and_set_precision(Graph& graph, const Model& source, const Lowering& lowering,
                                const WriteRequest& request, bool may_simplify) {
  const std::optional<DType> precision = precision_for(lowering, request.settings);
  const bool narrows = precision == DType::Float16;
  if (narrows && may_simplify) reorder_attention(graph);
  if (may_simplify) fuse(graph, lowering.keeps_ops() ? graph.opset() : kAnyOpset);
  if (precision == DType::Float32 && has_float16(graph)) {
    widen_to_float32(graph, /*round=*/false);
    remove_identities(graph);
  }
  if (!narrows) return {};
  clamp_masks(graph);
  remove_dead_code(graph);
  Float32Islands islands = find_float32_islands(graph);
  Narrowed narrowed = request.tries_float16 ? run_float16_trial(graph, islands, source, request)
                                            : Narrowed{summarize_islands(graph, islands)};
  std::vector<std::string> ports;
  if (request.has_float16_ports) ports = ports_to_narrow(graph, islands, narrowed.warnings);
  narrow_to_float16(graph, islands);
  if (!ports.empty()) narrow_ports(graph, ports);
  return narrowed;
}

}  // namespace snugfit
