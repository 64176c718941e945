#pragma once

#include <cstdint>
#include <span>

#include "codec/encoding.h"

/// Grids of `TableForm::BoundedPairs`, which have 8 bits and a scale for each row.
///
/// Without VNNI, x86 multiplies unsigned bytes by signed ones in neighbouring pairs, and adds each
/// pair in 16 bits. That cannot saturate if the two signed steps sum to at most 128 in magnitude.
/// On trained weights the bound makes scales about 1.3 times as large, where 7 bits would double
/// them.
namespace snugfit {

/// The least scale under which plain rounding keeps the row within the bound.
float scale_for_bounded_pairs(std::span<const float> row, DType table_type);

/// Shrinks each pair that is beyond the bound, as error feedback may leave a few.
void bound_pairs(std::span<uint8_t> codes, int64_t columns);

/// Whether the weight has codes that the encoding takes as they are, and that are within the bound.
bool keeps_bounded_pairs(const Tensor& weight, const Encoding& encoding);

}  // namespace snugfit
