#include "nn/attention.h"

#include <cmath>

namespace snugfit::nn {
namespace {

Value with_head_axis(const Value& rows, const RowSizes& sizes, int64_t heads) {
  return reshape(rows, {sizes.batch, sizes.frames, heads, rows.width() / heads});
}

}  // namespace

Value split_heads(const Value& rows, const RowSizes& sizes, int64_t heads) {
  return transpose(with_head_axis(rows, sizes, heads), {0, 2, 1, 3});
}

Value split_key_heads(const Value& rows, const RowSizes& sizes, int64_t heads) {
  return transpose(with_head_axis(rows, sizes, heads), {0, 2, 3, 1});
}

Value scale_query(const Value& query) {
  return query * (1 / std::sqrt(static_cast<double>(query.width())));
}

Value attention_mask(const Value& allowed) {
  // It is finite in fp16, so that a row with nothing to attend to gives no NaN.
  constexpr double kMasked = -30000;
  return cast(unary("Not", allowed), DType::Float32) * kMasked;
}

Value mix_values(const Value& scores, const Value& values) {
  const Value mixed = transpose(matmul(unary("Softmax", scores), values), {0, 2, 1, 3});
  return reshape(mixed, {kRest, values.shape[1] * values.width()});
}

}  // namespace snugfit::nn
