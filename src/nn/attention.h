#pragma once

#include "nn/sequence.h"

namespace snugfit::nn {

/// Splits rows into [batch, heads, frames, head size].
Value split_heads(const Value& rows, const RowSizes& sizes, int64_t heads);
/// The same for keys, which are transposed: [batch, heads, head size, frames].
Value split_key_heads(const Value& rows, const RowSizes& sizes, int64_t heads);
/// Divides by the root of the head size. Doing so before the product keeps that within fp16.
Value scale_query(const Value& query);
/// What to add to scores so that only the places that are true get attention.
Value attention_mask(const Value& allowed);
/// Weighs `values` by the softmax of `scores`, and joins the heads into rows.
Value mix_values(const Value& scores, const Value& values);

}  // namespace snugfit::nn
