#pragma once

#include "base/tensor.h"

namespace snugfit {

/// From 0 to `rank`, exclusive. A negative axis counts from the end. Throws if it is out of range.
int axis_within(int64_t axis, int rank);
/// `first`, and so on up to `end`, exclusive.
Shape axes_between(int64_t first, int64_t end);

}  // namespace snugfit
