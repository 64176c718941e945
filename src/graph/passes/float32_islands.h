#pragma once

#include <string>
#include <unordered_set>

#include "graph/editing.h"
#include "graph/passes/float32_reason.h"

namespace snugfit {

/// A key of a graph's metadata: a glob of the values that must stay in fp32 when it is narrowed.
constexpr const char* kKeepFloat32 = "snugfit.keep_float32";

/// Makes the large negative constants and inputs that are added before a softmax small enough for
/// fp16, sums included.
void clamp_masks(Graph& graph);

/// The scores that reach a softmax, and the masks that are added to them.
std::unordered_set<std::string> softmax_operands(const Graph& graph, const GraphIndex& index);

/// Whether the op computes with fp32 values. Casts, sizes and control flow do not count.
bool computes_in_float32(const Graph& graph, const Node& node);

/// The type that each op of a graph will compute in. An op is known by its first output.
struct Float32Islands {
  std::unordered_set<std::string> safe_in_float16;
  /// For the other ops that compute with floats.
  Float32Reasons reasons;

  /// Keeps these ops in fp32 too.
  void add(const Float32Reasons& more);
};

/// Finds what must stay in fp32 whatever the inputs are: integer arithmetic done in floats, norms
/// that are not fused, ops on constants that fp16 cannot hold, and `sensitive_values`. Masks must
/// have been clamped, and types inferred.
Float32Islands find_float32_islands(const Graph& graph);

}  // namespace snugfit
