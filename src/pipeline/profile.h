#pragma once

#include <string>
#include <vector>

#include "data/samples.h"
#include "pipeline/request.h"
#include "snugfit/results.h"

namespace snugfit {

/// "x86_64 Linux, 2 threads".
std::string machine_text();

/// One profile for each mode of the model's runtime, on the first few of the samples. If the
/// runtime cannot run here, there is one without figures, which says why.
std::vector<ModelProfile> profile_on(const Model& model, const Samples& samples,
                                     const std::vector<CarryRule>& carry_rules);

}  // namespace snugfit
