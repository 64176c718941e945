#pragma once

#include <span>

#include "optimize/candidates.h"
#include "optimize/float_run.h"

namespace snugfit {

/// Turns each candidate's error into the error of the model's outputs that it would cause, by
/// trying one candidate of each weight. With `calibrated`, that one is rounded as calibration would
/// round it. The time is linear in the size of the model.
void weigh_by_sensitivity(std::span<WeightChoice> choices, const FloatRun& run, const Model& model,
                          bool calibrated, const StepProgress& progress);

}  // namespace snugfit
