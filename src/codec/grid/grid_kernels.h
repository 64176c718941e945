#pragma once

#include <cstdint>
#include <span>

#include "codec/codecs.h"

/// Kernels for uniform grids. Values come as consecutive groups of equal size, one for each
/// scale. `offsets` may be empty. Whatever decides stored bytes is the same on every CPU.
namespace snugfit {

/// For each group, the scale (rounded to the table type) and the zero code of least error.
/// `importance` is empty, or weighs the error of each column of a row.
void search_grids(const Encoding& encoding, std::span<const float> values,
                  std::span<const float> importance, std::span<float> scales,
                  std::span<uint8_t> zeros, std::span<float> offsets);

void round_to_grids(const Encoding& encoding, const Groups& groups, std::span<const float> values,
                    uint8_t* codes);
void expand_grids(const Groups& groups, const uint8_t* codes, std::span<float> out);

ErrorSums sum_errors(std::span<const float> source, std::span<const float> decoded);

}  // namespace snugfit
