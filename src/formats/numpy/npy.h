#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

namespace snugfit::numpy {

constexpr size_t kLongestNpyHeader = 4352;

bool is_npy(ByteSpan content);
/// False for text, records, dates and pickled objects. `start` is the beginning of the file.
bool holds_numbers(std::string_view start);
/// `start` is the beginning of `content`, and holds its header. The result is lazy.
Tensor read_npy(std::string_view start, const Tensor& content);
/// What comes before the values.
std::string npy_header(DType dtype, const Shape& shape);

}  // namespace snugfit::numpy
