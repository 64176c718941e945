#include "base/derivation.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace snugfit {

Tensor picked(const Tensor& tensor, int axis, Shape indices) {
  Shape shape = tensor.shape();
  const int64_t length = shape.at(axis);
  expect(bits_of(tensor.dtype()) >= 8 &&
             std::ranges::all_of(indices, [&](int64_t i) { return i >= 0 && i < length; }),
         "indices within an axis of whole bytes");
  shape[axis] = std::ssize(indices);
  if (element_count(shape) == 0) return {tensor.dtype(), std::move(shape), Bytes()};
  const int64_t slice_bytes = bytes_for(tensor.dtype(), row_major_strides(shape)[axis]);
  const auto compute = [=] {
    const int64_t runs = tensor.size_bytes() / (length * slice_bytes);
    const Bytes source = tensor.bytes();
    const Buffer out(runs * std::ssize(indices) * slice_bytes);
    uint8_t* next = out.data();
    for (int64_t run = 0; run < runs; ++run) {
      for (const int64_t index : indices) {
        std::memcpy(next, source.data() + (run * length + index) * slice_bytes, slice_bytes);
        next += slice_bytes;
      }
    }
    return out.share();
  };
  return Tensor::deferred(tensor.dtype(), std::move(shape),
                          Derivation{tensor, compute, {}, axis, std::move(indices)});
}

}  // namespace snugfit
