#pragma once

#include <vector>

#include "model/model.h"

namespace snugfit {

/// A checkpoint's constants, with each weight that another tool quantized as one float tensor under
/// the name that it had before, and without its tables. Decoding is lazy. Throws if a weight is
/// packed in a way that we cannot be sure of, or if a scale is left with no codes.
std::vector<Constant> constants_with_foreign_decoded(const Model& checkpoint);

}  // namespace snugfit
