#pragma once

#include "model/format.h"

namespace snugfit::coreml {

/// From a Graph to a package in memory, for iOS 17 or the later --target.
Lowering lowering();

}  // namespace snugfit::coreml
