#pragma once

#include <vector>

#include "base/dtype.h"

namespace snugfit {

/// The finite magnitudes of an 8- or 4-bit float type, by code. Empty for any other type.
std::vector<float> magnitudes_of(DType dtype);

/// The value of each code of such a type, with `not_finite` for the codes of NaN and infinity.
std::vector<float> values_by_code(DType dtype, float not_finite);

}  // namespace snugfit
