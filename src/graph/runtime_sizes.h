#pragma once

#include <string>

#include "base/shape.h"

/// The sizes that ONNX Runtime computes, for the ops where ONNX's shape inference gives others.
namespace snugfit {

/// One axis of a pool or a transposed convolution.
struct WindowAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;  ///< padding
  int64_t after = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
};

/// From ONNX's attributes. Empty unless they have one length, and sizes that arithmetic can hold.
std::vector<WindowAxis> window_axes(const Shape& kernel, const Shape& strides,
                                    const Shape& dilations, const Shape& pads);

/// With the pads that `auto_pad` stands for. The runtime leaves the dilation out of them, and lets
/// them be negative.
WindowAxis with_pool_pads(WindowAxis axis, const std::string& auto_pad, int64_t size);
/// Rounding up never adds a window that starts beyond the input.
int64_t pooled_size(const WindowAxis& axis, int64_t size, bool rounds_up);

/// With the pads that `auto_pad` stands for, which crop the output padding too.
WindowAxis with_transposed_pads(WindowAxis axis, const std::string& auto_pad,
                                int64_t output_padding);

/// The product is rounded to fp32 before it is rounded down, so 10 by 0.7 is 7.
int64_t resized_size(int64_t size, float scale);

}  // namespace snugfit
