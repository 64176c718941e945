#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace snugfit {

using Shape = std::vector<int64_t>;

/// Throws on a negative dimension, and on a rank or a count beyond the limits.
int64_t element_count(const Shape& shape);
/// In elements.
Shape row_major_strides(const Shape& shape);
/// "256x32", or "scalar".
std::string shape_text(const Shape& shape);

constexpr int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

}  // namespace snugfit
