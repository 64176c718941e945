#pragma once

#include <string_view>

#include "base/cast.h"

namespace snugfit {

/// Names what a finite matrix is if compression would ruin it: a mask, a filter bank, or a table
/// of sinusoids (a DFT matrix, a position table). Empty for a trained weight, which is dismissed
/// after a few of its values.
std::string_view recognize_exact_values(const FloatReader& values, const Shape& shape);

}  // namespace snugfit
