#pragma once

#include "codec/weight_codes.h"
#include "optimize/plan.h"

namespace snugfit {

/// What becomes of a weight that its source stores compressed, in a format that must store it anew.
/// It gets the smallest encoding that takes its codes and scales. If the format has none, it is
/// rounded again to int8, with a warning.
Decision keep_codes(const Constant& weight, const WeightCodes& stored, const Writer& writer);

}  // namespace snugfit
