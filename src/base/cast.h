#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// Whether `cast` can read it: floats, integers of any width, and bools.
bool is_numeric(DType dtype);

/// Lazy. The target is a float type, or a whole-byte integer type or bool. A finite value that
/// does not fit it is an error, never an infinity or a wrapped integer.
Tensor cast(const Tensor& tensor, DType dtype);

/// The 16-bit floats that `cast` made an fp32 tensor from, in its shape; any other tensor as it is.
/// The values are the same, and reading them takes no copy.
Tensor unwidened(const Tensor& tensor);

Tensor float_tensor(DType dtype, Shape shape, std::vector<float> values);
std::vector<float> to_floats(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);

/// A float tensor's bytes, held open and read as fp32 in runs.
class FloatReader {
 public:
  explicit FloatReader(const Tensor& tensor) : dtype_(tensor.dtype()), bytes_(tensor.bytes()) {}

  /// Points into the tensor where it can, else into `scratch`.
  std::span<const float> read(int64_t first, int64_t count, std::vector<float>& scratch) const;
  float at(int64_t index) const;
  const uint8_t* address(int64_t index) const { return bytes_.data() + bytes_for(dtype_, index); }
  DType dtype() const { return dtype_; }

 private:
  DType dtype_;
  Bytes bytes_;
};

/// Floats that fit the first cache levels together with what is made from them.
constexpr int64_t kFloatsPerRun = int64_t{1} << 13;

}  // namespace snugfit
