#include "base/shape.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace snugfit {

int64_t element_count(const Shape& shape) {
  if (shape.size() > limits::kRank)
    fail("a tensor has {} dimensions; the limit is {}", shape.size(), limits::kRank);
  int64_t nonzero_product = 1;  // bounded even for an empty tensor, so that strides cannot overflow
  for (const int64_t size : shape) {
    if (size < 0 || size > limits::kElements / nonzero_product)
      fail("the shape {} is negative or too large", shape_text(shape));
    nonzero_product *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : nonzero_product;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return strides;
}

std::string shape_text(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::to_string(fmt::join(shape, "x"));
}

}  // namespace snugfit
