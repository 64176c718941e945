#pragma once

#include "graph/graph.h"

namespace snugfit {

/// For a target that computes int64 values in 32 bits. Types must have been inferred.
///
/// Sums and products wrap around without harm if their final result fits, as an index or a size
/// does. Any other use of a value that may pass 2^31 needs its high bits. A remainder by a constant
/// is then rewritten to reduce at each step, and a cast to floats to compute in floats. Throws,
/// naming them, if there are other such uses. Says whether it rewrote any; the new nodes have no
/// types, and constants among them must be folded.
bool fit_int32(Graph& graph);

}  // namespace snugfit
