#pragma once

#include "codec/encoding.h"

namespace snugfit {

struct Grid {
  float scale;
  uint8_t zero;
};

/// One grid for a whole weight. A weight that is ternary already keeps its scale.
Grid fit_tensor_grid(const Matrix& matrix, const Encoding& encoding);

}  // namespace snugfit
