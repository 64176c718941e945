#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Makes every value of a narrower float type fp32, inputs and outputs included. Constants are
/// widened lazily, and casts to that type no longer round.
void retype_as_float32(Graph& graph, DType narrow);

/// Whether an op other than Cast reads a bfloat16 value. Core ML and ONNX Runtime's CPU provider
/// do not compute in that type.
bool computes_in_bfloat16(const Graph& graph);

}  // namespace snugfit
