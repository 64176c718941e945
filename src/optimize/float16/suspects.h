#pragma once

#include <vector>

#include "graph/passes/float32_reason.h"
#include "optimize/float16/trace.h"

namespace snugfit {

/// The ops that make or read a value that fp16 cannot hold, with room to spare.
Float32Reasons overflowing_ops(const Graph& graph, const Peaks& peaks);

/// The ops of the main graph whose results are much further off than their operands, the worst
/// first.
std::vector<const Node*> suspects(const Graph& graph, const Trace& reference,
                                  const Trace& candidate);

/// Sets of ops whose staying in fp32 might cure the error on one sample. They have the suspects and
/// more and more of what feeds them, since the digits that an op needs are lost before it. They
/// also have the ops on values that underflow.
std::vector<Float32Reasons> possible_repairs(const Graph& graph, const Trace& reference,
                                             const Trace& candidate);

}  // namespace snugfit
