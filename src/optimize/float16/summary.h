#pragma once

#include "graph/multiply_adds.h"
#include "graph/passes/float32_islands.h"
#include "snugfit/results.h"

namespace snugfit {

/// Counts what stays in fp32, for a graph that is yet to be narrowed.
Float16Result summarize_islands(const Graph& graph, const Float32Islands& islands,
                                const ElementCounts& counts = {});

}  // namespace snugfit
