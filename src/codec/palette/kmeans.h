#pragma once

#include <vector>

#include "codec/distribution.h"

namespace snugfit {

/// At most `count` ascending centres of least squared error. The optimum is exact for up to
/// max(256, 8 * count) distinct values; beyond that it is found over as many runs of values, and
/// then refined over the values themselves.
std::vector<double> kmeans(const Distribution& values, size_t count);

}  // namespace snugfit
