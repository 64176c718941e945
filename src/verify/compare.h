#pragma once

#include <optional>
#include <set>

#include "model/model.h"
#include "snugfit/options.h"
#include "snugfit/results.h"
#include "verify/samples.h"

namespace snugfit {

/// Whether a failure is traced to the first layer where the models part.
enum class Diagnosis : uint8_t { No, Yes };

/// Runs both models on `samples`, or else on `options.inputs` or on synthetic inputs. With no
/// `max_error`, it fails only on new non-finite values.
VerifyResult compare_outputs(const Model& reference, const Model& candidate,
                             std::optional<double> max_error, const Samples* samples,
                             const Options& options, const Monitor& monitor,
                             Diagnosis diagnosis = Diagnosis::Yes);

/// Tensor by tensor, for checkpoints.
VerifyResult compare_weights(const Model& reference, const Model& candidate, double max_error);

/// What storing the candidate's weights as they are stored can be expected to cost.
double default_max_error(const Model& reference, const Model& candidate);

}  // namespace snugfit
