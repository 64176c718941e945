#include "graph/window.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace snugfit {
namespace {

/// An attribute that must be as long as its default, with values that arithmetic can hold.
Shape checked_list(const Node& node, const std::string& name, const Shape& otherwise,
                   int64_t least) {
  Shape values = node.get(name, otherwise);
  if (values.size() != otherwise.size() || values.empty() || std::ranges::min(values) < least ||
      std::ranges::max(values) > limits::kWindow)
    fail("its attribute \"{}\" does not suit its window", name);
  return values;
}

/// Negative if the size is unknown.
int64_t spatial_size(const std::optional<Shape>& input, size_t axis) {
  return input && axis + 2 < input->size() ? (*input)[axis + 2] : -1;
}

}  // namespace

Window::Window(const Node& node, Shape kernel_sizes) : kernel(std::move(kernel_sizes)) {
  if (checked_list(node, "kernel_shape", kernel, 1) != kernel)
    fail("its kernel_shape is not that of its weight");
  strides = checked_list(node, "strides", Shape(axes(), 1), 1);
  dilations = checked_list(node, "dilations", Shape(axes(), 1), 1);
  const auto mode = node.get<std::string>("auto_pad", "NOTSET");
  pads_more_after = mode == "SAME_UPPER";
  pads_same = pads_more_after || mode == "SAME_LOWER";
  if (!pads_same && mode != "NOTSET" && mode != "VALID")
    fail("the auto_pad \"{}\" is not supported", mode);
  Shape pads(2 * axes());
  if (mode == "NOTSET") pads = checked_list(node, "pads", pads, 0);
  before.assign(pads.begin(), pads.begin() + std::ssize(kernel));
  after.assign(pads.begin() + std::ssize(kernel), pads.end());
}

int64_t Window::count(size_t axis, int64_t size, bool rounds_up) const {
  const int64_t room = size + before[axis] + after[axis] - span(axis);
  int64_t steps = room / strides[axis];
  if (rounds_up && room > 0 && room % strides[axis] != 0) ++steps;
  if (rounds_up && steps * strides[axis] >= size + before[axis]) --steps;
  return steps + 1;
}

int64_t Window::transposed_size(size_t axis, int64_t size) const {
  return (size - 1) * strides[axis] + span(axis) - before[axis] - after[axis];
}

void Window::pad_evenly(size_t axis, int64_t total) {
  before[axis] = (pads_more_after ? total : total + 1) / 2;
  after[axis] = total - before[axis];
}

void Window::resolve_same_padding(const std::optional<Shape>& input) {
  if (!pads_same) return;
  for (size_t axis = 0; axis < axes(); ++axis)
    if (strides[axis] > 1 && spatial_size(input, axis) < 0) return;
  for (size_t axis = 0; axis < axes(); ++axis) {
    const int64_t last_step = (spatial_size(input, axis) - 1) % strides[axis] + 1;
    pad_evenly(axis, std::max<int64_t>(span(axis) - last_step, 0));
  }
  pads_same = false;
}

void Window::resolve_pool_padding(size_t axis, int64_t size) {
  if (pads_same)
    pad_evenly(axis, (divide_up(size, strides[axis]) - 1) * strides[axis] + kernel[axis] - size);
}

void Window::resolve_cropping(const Node& node, const std::optional<Shape>& input) {
  const Shape extra = checked_list(node, "output_padding", Shape(axes()), 0);
  const Shape* wanted = node.find<Shape>("output_shape");
  if (wanted != nullptr && wanted->size() < axes()) fail("its output_shape lacks an axis");
  for (size_t axis = 0; axis < axes(); ++axis) {
    const int64_t overhang = span(axis) + extra[axis] - strides[axis];
    if (wanted != nullptr) {
      const int64_t size = spatial_size(input, axis);
      if (size < 0) fail("output_shape needs sizes that are fixed");
      const int64_t total =
          size * strides[axis] + overhang - (*wanted)[wanted->size() - axes() + axis];
      pad_evenly(axis, std::max<int64_t>(total, 0));
      after[axis] += std::min<int64_t>(total, 0);
    } else if (pads_same) {
      pad_evenly(axis, std::max<int64_t>(overhang, 0));
    }
    after[axis] -= extra[axis];
  }
  pads_same = false;
}

}  // namespace snugfit
