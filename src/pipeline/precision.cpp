#include "pipeline/precision.h"

#include <algorithm>

#include "graph/passes/narrow_to_float16.h"
#include "graph/passes/passes.h"
#include "graph/passes/reorder_attention.h"
#include "optimize/float16/summary.h"
#include "pipeline/float16_trial.h"

namespace snugfit {
namespace {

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
  narrow_to_float16(graph, islands);
  return narrowed;
}

}  // namespace snugfit
