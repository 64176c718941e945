#pragma once

#include <string>

#include "snugfit/results.h"

namespace snugfit {

/// The text of quantization_summary.json: sizes and errors by variant and component.
std::string sweep_summary(const SweepResult& result);

}  // namespace snugfit
