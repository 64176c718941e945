#pragma once

#include "engine/driver_runner.h"
#include "formats/mnn/read.h"

namespace snugfit {

/// MNN's codes for its modes.
enum class MnnMemory : uint8_t { Normal = 0, Low = 2 };

/// The command for mnn_driver.py. It feeds noise in place of the `draws`.
ChildProcess::Program mnn_driver(const mnn::File& file, MnnMemory memory, DriverTask task,
                                 const std::vector<mnn::Draw>& draws = {});

/// MNN's own runtime, in its default mode and then in its low-memory mode.
std::vector<std::unique_ptr<Runner>> mnn_runners(const mnn::File& file,
                                                 const RunnerRequest& request);

}  // namespace snugfit
