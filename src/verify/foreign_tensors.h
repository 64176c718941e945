#pragma once

#include <string>
#include <vector>

#include "model/model.h"

/// Comparing checkpoints that another tool quantized.
namespace snugfit {

/// Whether the two store different weights as another tool's codes, so that they can be compared
/// only after `with_foreign_decoded`.
bool are_quantized_differently(const Model& reference, const Model& candidate);
ModelPtr with_foreign_decoded(const Model& checkpoint);

/// The codes and scales that both have and that differ at all. One wrong code or small scale
/// hardly shows in a relative error, and nothing has a reason to change them.
std::vector<std::string> changed_foreign_tensors(const Model& reference, const Model& candidate);

}  // namespace snugfit
