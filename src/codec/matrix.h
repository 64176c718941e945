#pragma once

#include <span>
#include <vector>

#include "base/cast.h"
#include "base/tensor.h"

namespace snugfit {

/// A weight seen as a matrix. A row is an output channel. Along it run the inputs and, within
/// each input, the remaining axes (a convolution's taps).
class Layout {
 public:
  Layout() : Layout({1, 1}, 0, 1) {}
  /// The shape has two axes or more. Negative axes count from the end.
  Layout(Shape shape, int out_axis, int in_axis);
  bool operator==(const Layout&) const = default;

  const Shape& shape() const { return shape_; }
  int out_axis() const { return out_axis_; }
  int in_axis() const { return in_axis_; }
  int64_t rows() const { return shape_[out_axis_]; }
  int64_t inputs() const { return shape_[in_axis_]; }
  int64_t taps() const { return taps_; }
  int64_t columns() const { return inputs() * taps(); }
  int64_t count() const { return rows() * columns(); }
  /// The weight's axes in matrix order.
  std::vector<int> order() const;
  /// The weight's rank, with these sizes on its two axes and 1 on the others.
  Shape table_shape(int64_t row_groups, int64_t input_groups) const;

  /// Rearranges values in matrix order to `shape`, which is `shape()` or a `table_shape`. Lazy.
  Tensor to_storage_order(const Tensor& matrix, const Shape& shape) const;

 private:
  Shape shape_;
  int out_axis_;
  int in_axis_;
  int64_t taps_ = 1;
};

/// Reads the rows of a float weight as fp32, from any number of threads.
class Matrix {
 public:
  /// One for each thread.
  struct Scratch {
    std::vector<float> floats;
    std::vector<uint8_t> gathered;
  };

  Matrix(const Tensor& weight, Layout layout);

  const Layout& layout() const { return layout_; }
  /// Valid until `scratch` is used again.
  std::span<const float> rows(int64_t first, int64_t count, Scratch& scratch) const;

  /// Calls `visit(first_row, values)` for runs of whole rows that fit the cache.
  template <typename Visit>
  void for_each_run(int64_t begin, int64_t end, const Visit& visit) const {
    Scratch scratch;
    const int64_t step = rows_per_run();
    const int64_t band = rows_per_band();
    for (int64_t top = begin; top < end; top += band) {
      const int64_t count = std::min(band, end - top);
      const std::span<const float> values = rows(top, count, scratch);
      for (int64_t row = 0; row < count; row += step)
        visit(top + row, values.subspan(row * layout_.columns(),
                                        std::min(step, count - row) * layout_.columns()));
    }
  }
  int64_t rows_per_run() const;
  int64_t rows_per_task() const;

 private:
  /// The runs that are read at once.
  int64_t rows_per_band() const;

  FloatReader values_;
  Layout layout_;
  Shape sizes_;    // in matrix order
  Shape strides_;  // likewise
  bool contiguous_ = true;
};

}  // namespace snugfit
