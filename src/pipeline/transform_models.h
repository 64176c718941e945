#pragma once

#include "pipeline/inputs.h"

namespace snugfit {

/// The stages `observe` and `transform`. If there is data, and the weights are to have 8 bits in a
/// runtime that rounds activations, each source has its channels evened out and is lowered anew.
/// Outputs are still judged against the sources as they were.
void transform_models(Inputs& inputs, const WriteRequest& request, const Monitor& monitor);

}  // namespace snugfit
