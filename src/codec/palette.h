#pragma once

#include <span>

#include "codec/encoding.h"

namespace snugfit {

/// Fills the palettes and scales of `encoded`, and writes each weight's nearest entry to `codes`.
void encode_palettes(const Matrix& matrix, Encoded& encoded, uint8_t* codes);

}  // namespace snugfit
