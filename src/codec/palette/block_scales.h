#pragma once

#include <span>

#include "codec/encoding.h"

/// The scales of blocks that share one palette. Each function sets those of some whole rows.
namespace snugfit {

/// Scales each block's largest magnitude to 1. Where scales have signs, that value becomes +1, so
/// that the palette needs to reach that far on one side only.
void scale_blocks_by_peak(std::span<const float> values, int64_t first_row,
                          std::span<const float> importance, Encoded& encoded);

/// Looks near each block's scale for the one of least error under the palette.
void search_block_scales(std::span<const float> values, int64_t first_row,
                         std::span<const float> importance, Encoded& encoded);

}  // namespace snugfit
