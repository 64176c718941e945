#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Rewrites attention into an equal form whose scores suit fp16: their scale is applied before the
/// product, and the keys lose their bias. Types must have been inferred.
void reorder_attention(Graph& graph);

}  // namespace snugfit
