#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "graph/graph.h"
#include "graph/passes/float32_reason.h"

namespace snugfit {

/// The largest magnitude that each value of the main graph was seen to have.
using Peaks = std::unordered_map<std::string, float>;

enum class Rescaling : uint8_t { LargeValues, SmallValues };

/// Multiplies the values that are near or beyond one end of fp16's range by a power of two, which
/// changes no digit. The factor is folded into the constants of the op that makes such a value and
/// of the ops that read it, and a norm absorbs it. Elsewhere a Mul applies it. A scaled value gets
/// a new name, and a weight keeps its own.
///
/// Values that no matrix product touches are left alone, since fp32 takes fewer ops for them. So
/// are the ops `in_float32`. Returns the number of values that were scaled.
int64_t rescale_values(Graph& graph, const Peaks& peaks, Rescaling which,
                       const Float32Reasons& in_float32);

}  // namespace snugfit
