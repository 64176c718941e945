#pragma once

#include "graph/graph.h"

namespace snugfit {

/// How a convolution or a pool moves over its input. Each list has an entry for each spatial axis.
/// Where ONNX's definition and ONNX Runtime give different sizes, these are the runtime's.
struct Window {
  /// Throws unless the node's attributes suit the kernel.
  Window(const Node& node, Shape kernel_sizes);
  /// For a pool, whose kernel is an attribute.
  explicit Window(const Node& pool) : Window(pool, pool.get("kernel_shape", Shape())) {}

  size_t axes() const { return kernel.size(); }
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  /// The number of windows along an axis of this size. Rounding up never adds a window that
  /// starts beyond the input.
  int64_t count(size_t axis, int64_t size, bool rounds_up = false) const;
  /// The size that a transposed convolution gives, once `resolve_cropping` has been called.
  int64_t transposed_size(size_t axis, int64_t size) const;

  /// Turns `pads_same` into amounts, unless those depend on sizes of the input that are unknown.
  void resolve_same_padding(const std::optional<Shape>& input);
  /// The same for one axis of a pool. The runtime leaves the dilation out of a pool's amounts, and
  /// lets them be negative.
  void resolve_pool_padding(size_t axis, int64_t size);
  /// Sets `before` and `after` to what a transposed convolution cuts from its full result. Output
  /// padding makes `after` smaller, and perhaps negative.
  void resolve_cropping(const Node& node, const std::optional<Shape>& input);

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;  ///< the padding at the start of each axis
  Shape after;
  bool pads_same = false;        ///< whether `auto_pad` decides the padding
  bool pads_more_after = false;  ///< whether it puts the odd place at the end

 private:
  void pad_evenly(size_t axis, int64_t total);
};

}  // namespace snugfit
