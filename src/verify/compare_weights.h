#pragma once

#include <optional>

#include "model/model.h"
#include "snugfit/results.h"

namespace snugfit {

/// Compares two checkpoints tensor by tensor: floats by relative L2, and all others exactly.
VerifyResult compare_weights(const ModelPtr& reference, const ModelPtr& candidate,
                             std::optional<double> max_error);

}  // namespace snugfit
