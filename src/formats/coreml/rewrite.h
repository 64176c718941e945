#pragma once

#include "formats/coreml/package.h"
#include "model/writer.h"

namespace snugfit::coreml {

/// The package with the ops of assigned constants replaced, and all else as it is. Each program
/// moves to the version that its new weights need, and one that is no stage to `target` at least.
Draft rewrite_package(const Package& package, const std::vector<Assignment>& assignments,
                      std::optional<int> target);

}  // namespace snugfit::coreml
