#pragma once

#include <map>
#include <set>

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
  std::set<WeightId> rounded_plainly;  ///< since their fit was worse on the held-out samples
  CalibrationResult result;
};

/// Fits layer after layer. A layer whose fit is no better on the held-out samples than plain
/// rounding is left out, and if the model's outputs are no better, all are.
Calibrated calibrate(const FloatRun& run, const Model& model, const Plan& plan, bool changes_biases,
                     const StepProgress& progress);

}  // namespace snugfit
