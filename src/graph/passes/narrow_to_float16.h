#pragma once

#include "graph/passes/float32_islands.h"

namespace snugfit {

/// Computes in fp16 what was fp32, with casts where the types meet. Inputs and outputs keep their
/// types, and so do the ops that `islands` does not find safe.
void narrow_to_float16(Graph& graph, const Float32Islands& islands);

}  // namespace snugfit
