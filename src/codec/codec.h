#pragma once

#include "base/tensor.h"
#include "codec/encoding.h"

namespace snugfit {

/// Rounds each value to its nearest code. The weight must be finite and not empty. The result does
/// not depend on the CPU or on the number of threads. If `error` is given, it receives that of the
/// decoded weight. If there is an `importance`, the fit of the tables weighs each column by it,
/// from 0 to 1. It has the columns once for each equal run of rows.
Encoded encode(const Tensor& weight, const Encoding& encoding, ErrorSums* error = nullptr,
               std::span<const float> importance = {});

/// In the weight's own shape and the encoding's decoded type. Lazy.
Tensor decode(Encoded encoded);

/// Whole rows from `first_row` on, rounded to the decoded type. Rotated rows stay so.
void decode_rows(const Encoded& encoded, int64_t first_row, std::span<float> out);

/// The two tensors are numeric, and have as many elements.
ErrorSums measure_error(const Tensor& source, const Tensor& other);

}  // namespace snugfit
