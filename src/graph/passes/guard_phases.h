#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Models take a phase as Atan(imaginary / real) of an STFT, and count on rounding to keep an empty
/// bin from 0 / 0. Once the STFT is a matrix product, such a bin can cancel exactly. So this adds
/// 1e-18, which is far below any rounding, to the real parts of each STFT that is used in that way.
/// Says whether it changed any; the new values have their types.
bool guard_phases(Graph& graph);

}  // namespace snugfit
