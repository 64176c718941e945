#pragma once

#include <vector>

#include "engine/runner.h"
#include "snugfit/options.h"

namespace snugfit {

/// The outputs for one sample that is in memory.
std::vector<NamedTensor> run_arrays(const fs::path& model, const Sample& inputs,
                                    const Options& options);

}  // namespace snugfit
