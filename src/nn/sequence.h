#pragma once

#include "nn/ops.h"

namespace snugfit::nn {

/// A padded batch, whose last axis is time.
struct Sequence {
  Value values;
  Value lengths;  ///< int32 [batch]: how many places of each item are not padding
};

/// Bools of [batch, count], which say whether `offset` + place * `step` is below each length. No
/// length is divided or becomes a float, since fp16 would round it.
Value valid_places(const Size& count, const Value& lengths, int64_t step = 1, int64_t offset = 0);
/// The lengths that the result of `valid_places` stands for.
Value count_valid(const Value& valid);

/// The sizes of a batch that is held as rows, [batch * frames, width], for linear layers to take.
struct RowSizes {
  Size batch;
  Size frames;

  /// Gives [batch, frames, width].
  Value unflatten(const Value& rows) const { return reshape(rows, {batch, frames, rows.width()}); }
};

inline Value to_rows(const Value& x) { return reshape(x, {kRest, x.width()}); }
/// Exchanges the last two of three axes.
inline Value swap_axes(const Value& x) { return transpose(x, {0, 2, 1}); }

}  // namespace snugfit::nn
