#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"
#include "base/shape.h"

namespace snugfit {

/// A type, a shape and a shared, immutable source of row-major bytes. Nothing is read or computed
/// until `bytes` is called, and nothing is cached, so hold the result for as long as it is needed.
class Tensor {
 public:
  Tensor() : Tensor(DType::Float32, {0}, Bytes()) {}
  Tensor(DType dtype, Shape shape, Bytes bytes);
  /// `source` may be called from any thread, and from several at once.
  static Tensor deferred(DType dtype, Shape shape, std::function<Bytes()> source);
  template <typename T>
  static Tensor of(DType dtype, Shape shape, std::vector<T> values) {
    return {dtype, std::move(shape), Bytes::owning(std::move(values))};
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return count_; }
  int64_t size_bytes() const { return bytes_for(dtype_, count_); }
  Bytes bytes() const;

  /// The same bytes, read another way.
  Tensor viewed_as(DType dtype, Shape shape) const;
  Tensor reshaped(Shape shape) const { return viewed_as(dtype_, std::move(shape)); }
  /// Equal for tensors that are copies or views of one another.
  const void* source_id() const { return source_.get(); }
  /// The function that `deferred` was given, if it is of this type.
  template <typename Function>
  const Function* source_as() const {
    return source_->target<Function>();
  }

 private:
  using Source = std::shared_ptr<const std::function<Bytes()>>;
  Tensor(Source source, DType dtype, Shape shape);

  DType dtype_;
  Shape shape_;
  int64_t count_;
  Source source_;
};

/// For each tensor, the index of the first one with the same type, shape and bytes.
std::vector<size_t> find_equal_tensors(const std::vector<Tensor>& tensors);

}  // namespace snugfit
