#pragma once

#include <map>

#include "engine/spool.h"
#include "optimize/float_run.h"
#include "optimize/plan.h"
#include "snugfit/results.h"

namespace snugfit {

/// An encoded weight whose codes are spooled until they are needed.
class KeptEncoded {
 public:
  KeptEncoded(Encoded encoded, Spool& spool);

  Encoded get() const;
  /// As fp32. Lazy.
  Tensor decoded() const;

 private:
  std::shared_ptr<const Encoded> tables_;
  Tensor codes_;
};

/// A plan's weights, fitted to data. Both maps are by the constant's id.
struct Calibrated {
  std::map<WeightId, KeptEncoded> weights;
  std::map<WeightId, Tensor> biases;
  CalibrationResult result;
};

/// Fits layer after layer. If the outcome is no better on the held-out samples than plain rounding,
/// the maps are empty.
Calibrated calibrate(const FloatRun& run, const Model& model, const Plan& plan, bool changes_biases,
                     const StepProgress& progress);

}  // namespace snugfit
