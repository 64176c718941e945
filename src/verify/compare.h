#pragma once

#include <optional>
#include <set>

#include "model/model.h"
#include "snugfit/options.h"
#include "verify/samples.h"

namespace snugfit {

/// Runs both models on `options.inputs`, or on synthetic inputs. With no `max_error`, it fails only
/// on new non-finite values.
VerifyResult compare_outputs(const Model& reference, const Model& candidate,
                             std::optional<double> max_error, const Options& options,
                             const Monitor& monitor);

/// Tensor by tensor, for checkpoints.
VerifyResult compare_weights(const Model& reference, const Model& candidate, double max_error);

/// What storing the candidate's weights as they are stored can be expected to cost.
double default_max_error(const Model& reference, const Model& candidate);

}  // namespace snugfit
