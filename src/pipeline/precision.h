#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pipeline/request.h"
#include "snugfit/results.h"

namespace snugfit {

/// What narrowing a graph to fp16 did. It is empty for any other precision.
struct Narrowed {
  std::optional<Float16Result> result;
  std::vector<std::string> warnings;
};

/// The type that --precision asks for, or else the lowering's own. None keeps the graph's types.
std::optional<DType> precision_for(const Lowering& lowering, const FormatSettings& settings);

/// The last step before lowering. Fuses a simplified graph if `may_simplify`, and gives it the
/// precision that the request or else the lowering asks for. The graph came from `source`.
Narrowed fuse_and_set_precision(Graph& graph, const Model& source, const Lowering& lowering,
                                const WriteRequest& request, bool may_simplify);

}  // namespace snugfit
