#pragma once

#include "graph/passes/float32_islands.h"
#include "pipeline/precision.h"

namespace snugfit {

/// Tries a graph in fp16 on the request's inputs, or else on seeded ones, and repairs it: values
/// may be rescaled, and ops are added to `islands`. Throws `CheckFailed` if a fault remains.
Narrowed run_float16_trial(Graph& graph, Float32Islands& islands, const Model& source,
                           const WriteRequest& request);

}  // namespace snugfit
