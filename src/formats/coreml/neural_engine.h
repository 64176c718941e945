#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/coreml/package.h"
#include "snugfit/results.h"

namespace snugfit::coreml {

/// By type, over every function and stage. `const` ops do not count.
std::map<std::string, int64_t> count_ops(const Package& package);

/// The ops that are documented to run on the CPU or the GPU instead. Nothing here is measured, and
/// an op that is not listed may still leave the Neural Engine.
std::vector<OpGroup> ops_off_neural_engine(const Package& package);

}  // namespace snugfit::coreml
