#include "pipeline/precision.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "data/carry.h"
#include "engine/graph_runner.h"
#include "graph/passes/narrow_to_float16.h"
#include "graph/passes/passes.h"
#include "graph/passes/reorder_attention.h"
#include "optimize/float16/summary.h"
#include "verify/overflows.h"

namespace snugfit {
namespace {

std::set<std::string> overflows_on_inputs(const Graph& graph, const fs::path& model,
                                          const WriteRequest& request) {
  const fs::path& data = request.inputs.empty() ? request.calibrate : request.inputs;
  if (data.empty()) return {};
  GraphRunner runner(graph, {.noise_as_inputs = true});
  Carry carry(request.carry, runner);
  Samples given;
  try {
    given = read_samples(data, runner.inputs, model);
    fit_sample(carry.feed(given.samples.front()), runner.inputs);
  } catch (const Error&) {
    return {};  // it is for the model that feeds this one, or the comparison will say what is wrong
  }
  std::vector<Sample> samples;
  for (size_t i = 0; i < given.samples.size(); ++i) {
    const Sample sample = in_context(
        given.names[i], [&] { return fit_sample(carry.feed(given.samples[i]), runner.inputs); });
    if (!carry.empty()) carry.remember(runner.run(sample));
    samples.push_back(widened(sample));
  }
  return find_overflows(*runner.graph(), std::move(samples));
}

bool has_float16(const Graph& graph) {
  return std::ranges::any_of(
      graph.types, [](const auto& entry) { return entry.second.dtype == DType::Float16; });
}

}  // namespace

Narrowed fuse_and_set_precision(Graph& graph, const Model& source, const Lowering& lowering,
                                const WriteRequest& request, bool may_simplify) {
  const std::optional<DType> precision =
      request.settings.precision ? request.settings.precision : lowering.precision;
  const bool narrows = precision == DType::Float16;
  if (narrows && may_simplify) reorder_attention(graph);
  // Fused ops of later opsets would not run, so the graph is tried before it has them.
  const std::set<std::string> overflows = narrows && request.tries_float16
                                              ? overflows_on_inputs(graph, source.path, request)
                                              : std::set<std::string>();
  if (may_simplify) fuse(graph, lowering.keeps_ops() ? graph.opset() : kAnyOpset);
  if (precision == DType::Float32 && has_float16(graph)) {
    widen_to_float32(graph, /*round=*/false);
    remove_identities(graph);
  }
  if (!narrows) return {};
  clamp_masks(graph);
  remove_dead_code(graph);
  Float32Islands islands = find_float32_islands(graph);
  const auto is_large = [&](const std::string& name) { return overflows.contains(name); };
  for_each_node(graph.main, [&](const Node& node) {
    if (std::ranges::any_of(node.inputs, is_large) || std::ranges::any_of(node.outputs, is_large))
      islands.add({{node.output(), Float32Reason::Overflow}});
  });
  Narrowed narrowed{summarize_islands(graph, islands)};
  narrow_to_float16(graph, islands);
  return narrowed;
}

}  // namespace snugfit
