#pragma once

#include "engine/child_process.h"
#include "engine/runner.h"
#include "formats/mnn/read.h"

namespace snugfit {

/// MNN's codes for its modes.
enum class MnnMemory : uint8_t { Normal = 0, Low = 2 };
enum class MnnTask : uint8_t { Run, Time };

/// mnn_driver.py, in $SNUGFIT_PYTHON or else in python3. Noise is fed in place of the `draws`.
ChildProcess::Program mnn_driver(const mnn::File& file, MnnMemory memory, MnnTask task,
                                 const std::vector<mnn::Draw>& draws = {});

/// MNN's own runtime, in its default mode and then in its low-memory mode.
std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request);

}  // namespace snugfit
