#include "codec/matrix.h"

#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/strided.h"

namespace snugfit {

Layout::Layout(Shape shape, int out_axis, int in_axis) : shape_(std::move(shape)) {
  const int rank = static_cast<int>(shape_.size());
  out_axis_ = out_axis < 0 ? out_axis + rank : out_axis;
  in_axis_ = in_axis < 0 ? in_axis + rank : in_axis;
  expect(out_axis_ != in_axis_ && std::min(out_axis_, in_axis_) >= 0 &&
             std::max(out_axis_, in_axis_) < rank,
         "two different axes of the weight");
  for (int axis = 0; axis < rank; ++axis)
    if (axis != out_axis_ && axis != in_axis_) taps_ *= shape_[axis];
}

std::vector<int> Layout::order() const {
  std::vector<int> order{out_axis_, in_axis_};
  for (int axis = 0; axis < std::ssize(shape_); ++axis)
    if (axis != out_axis_ && axis != in_axis_) order.push_back(axis);
  return order;
}

Shape Layout::table_shape(int64_t row_groups, int64_t input_groups) const {
  Shape shape(shape_.size(), 1);
  shape[out_axis_] = row_groups;
  shape[in_axis_] = input_groups;
  return shape;
}

Tensor Layout::to_storage_order(const Tensor& matrix, const Shape& shape) const {
  const std::vector<int> axes = order();
  Shape matrix_shape;
  std::vector<int> inverse(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) {
    matrix_shape.push_back(shape[axes[i]]);
    inverse[axes[i]] = i;
  }
  return permuted(matrix.reshaped(matrix_shape), inverse);
}

Matrix::Matrix(const Tensor& weight, Layout layout) : values_(weight), layout_(std::move(layout)) {
  expect(weight.count() == layout_.count() && weight.count() > 0, "a layout that fits the weight");
  const Shape stored_strides = row_major_strides(layout_.shape());
  for (const int axis : layout_.order()) {
    sizes_.push_back(layout_.shape()[axis]);
    strides_.push_back(stored_strides[axis]);
  }
  const Shape contiguous_strides = row_major_strides(sizes_);
  for (size_t i = 0; i < sizes_.size(); ++i)
    contiguous_ = contiguous_ && (sizes_[i] == 1 || strides_[i] == contiguous_strides[i]);
}

std::span<const float> Matrix::rows(int64_t first, int64_t count, Scratch& scratch) const {
  const int64_t size = count * layout_.columns();
  if (contiguous_) return values_.read(first * layout_.columns(), size, scratch.floats);
  Shape sizes = sizes_;
  sizes[0] = count;
  const uint8_t* start = values_.address(first * strides_[0]);
  scratch.floats.resize(size);
  if (values_.dtype() == DType::Float32) {
    copy_strided(start, sizes, strides_, 4, reinterpret_cast<uint8_t*>(scratch.floats.data()));
  } else {
    scratch.gathered.resize(bytes_for(values_.dtype(), size));
    copy_strided(start, sizes, strides_, bytes_for(values_.dtype(), 1), scratch.gathered.data());
    widen(values_.dtype(), scratch.gathered.data(), scratch.floats);
  }
  return scratch.floats;
}

int64_t Matrix::rows_per_run() const {
  // Sixteen rows fill the widest vector with channels, and a cache line of a transposed weight.
  return round_up(divide_up(kFloatsPerRun, layout_.columns()), 16);
}

int64_t Matrix::rows_per_band() const {
  // A transposed weight is read four cache lines at a time, or waiting for memory is all the work.
  return contiguous_ ? rows_per_run() : round_up(64, rows_per_run());
}

int64_t Matrix::rows_per_task() const {
  return round_up(divide_up(kElementsPerTask, layout_.columns()), rows_per_band());
}

}  // namespace snugfit
