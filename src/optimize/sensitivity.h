#pragma once

#include <map>

#include "codec/encoding.h"
#include "optimize/float_run.h"

namespace snugfit {

/// For each weight that has a probe, by its id: the output error that encoding it
/// alone causes, over the relative squared error of the weight under plain rounding. With
/// `calibrated`, the probe is rounded as calibration would round it.
std::map<WeightId, double> measure_sensitivities(const FloatRun& run, const Model& model,
                                                 const std::map<WeightId, Encoding>& probes,
                                                 bool calibrated, const StepProgress& progress);

}  // namespace snugfit
