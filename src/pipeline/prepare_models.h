#pragma once

#include "pipeline/inputs.h"

namespace snugfit {

/// The stages from `observe` to `lower`, which fill in `inputs.prepared`. If there is data, and the
/// weights are to have 8 bits in a runtime that rounds activations, each source first has its
/// channels evened out. Outputs are still judged against the sources as they were.
void prepare_models(Inputs& inputs, const WriteRequest& request, const Monitor& monitor);

}  // namespace snugfit
