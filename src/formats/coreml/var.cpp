#include "formats/coreml/var.h"

#include <algorithm>

#include "base/cast.h"

namespace snugfit::coreml {

int64_t unknown_sizes(const Shape& shape) { return std::ranges::count(shape, kUnknownSize); }

bool may_be_equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(
      a, b, [](int64_t x, int64_t y) { return x == y || x == kUnknownSize || y == kUnknownSize; });
}

Tensor zeros(DType dtype, const Shape& shape) {
  return Tensor::deferred(dtype, shape, [size = bytes_for(dtype, element_count(shape))] {
    return Bytes::owning(std::vector<uint8_t>(size));
  });
}

Tensor int_scalar(int64_t value) { return int_vector({value}).reshaped({}); }
Tensor bool_scalar(bool value) { return cast(int_scalar(value ? 1 : 0), DType::Bool); }
Tensor int_vector(const Shape& values) {
  return cast(Tensor::of(DType::Int64, {std::ssize(values)}, values), DType::Int32);
}

}  // namespace snugfit::coreml
