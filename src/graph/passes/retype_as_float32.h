#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Makes every value of a narrower float type fp32, inputs and outputs included. Constants are
/// widened lazily, and casts to that type no longer round.
void retype_as_float32(Graph& graph, DType narrow);

/// Whether any op computes in fp16. A weight or a scale that is only stored so does not count.
bool computes_in_float16(const Graph& graph);

/// Whether an input's values are bfloat16, or an op other than a cast reads that type. Core ML and
/// ONNX Runtime's CPU provider do not compute in it. A graph that only casts to bfloat16 does so
/// for the rounding, which widening would drop.
bool computes_in_bfloat16(const Graph& graph);

}  // namespace snugfit
