#pragma once

#include "codec/encoding.h"

namespace snugfit {

/// Some evenly spread rows of a weight, which stand for it in a trial.
struct RowSample {
  Shape rows;
  Tensor values;  ///< held in memory; it remembers the codes that the weight does

  /// Takes all rows if there are no more than `count`.
  RowSample(const Tensor& weight, const Layout& layout, int64_t count);
  /// The weight's encoding, for these rows.
  Encoding encoding_like(Encoding encoding) const;
};

}  // namespace snugfit
