#pragma once

#include "engine/runner.h"
#include "formats/mnn/read.h"

namespace snugfit {

/// MNN's own runtime, in its default mode and then in its low-memory mode.
std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request);

}  // namespace snugfit
