#pragma once

#include <string>
#include <vector>

#include "optimize/float16/trace.h"

namespace snugfit {

/// How far an fp16 run is from the reference on one sample.
struct Deviation {
  double error = 0;   ///< relative L2; infinite for a new NaN or infinity
  std::string value;  ///< the output, or the operand of a changed decision, that has it
};

/// One for each trace. With `first_is_typical`, the first sample shows how large each output
/// usually is; otherwise all of them do.
std::vector<Deviation> deviations(const Graph& graph, const Tracer& tracer,
                                  const std::vector<Trace>& candidate, bool first_is_typical);

}  // namespace snugfit
