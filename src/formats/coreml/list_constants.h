#pragma once

#include "formats/coreml/package.h"

namespace snugfit::coreml {

/// Fills in `constants` and `constant_ops`. Ops that yield the same stored values, in any
/// function of one program, are one constant. Its consumers make it a weight and fix its axes.
void list_constants(Package& package);

}  // namespace snugfit::coreml
