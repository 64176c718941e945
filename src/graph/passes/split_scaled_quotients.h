#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Rewrites x * c / q in int64, for positive constants c and q, as x / q * c + x % q * c / q. That
/// is exact, and no step is larger than the result or than c * q, so it suits a target whose
/// integers have 32 bits. Lengths are taken from one sample rate to another in this way. It leaves
/// products that have other uses, and constants that are too large. Types must have been inferred.
bool split_scaled_quotients(Graph& graph);

}  // namespace snugfit
