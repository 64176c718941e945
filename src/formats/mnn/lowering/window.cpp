#include "formats/mnn/lowering/window.h"

#include <algorithm>

#include "base/error.h"

namespace snugfit::mnn {

Window::Window(const Site& site, Shape kernel_sizes) : kernel(std::move(kernel_sizes)) {
  const auto list = [&](const std::string& name, Shape otherwise, int64_t least) {
    const size_t count = otherwise.size();
    Shape values = site.node.get(name, std::move(otherwise));
    if (values.size() != count || count == 0 || std::ranges::min(values) < least ||
        std::ranges::max(values) >= kToTheEnd)
      fail("its {} are not valid", name);
    return values;
  };
  if (list("kernel_shape", kernel, 1) != kernel) fail("its kernel_shape is not that of its weight");
  strides = list("strides", Shape(axes(), 1), 1);
  dilations = list("dilations", Shape(axes(), 1), 1);
  const std::string mode = site.text("auto_pad", "NOTSET");
  const Shape pads = mode == "NOTSET" ? list("pads", Shape(2 * axes()), 0) : Shape(2 * axes());
  before.assign(pads.begin(), pads.begin() + std::ssize(kernel));
  after.assign(pads.begin() + std::ssize(kernel), pads.end());
  pads_same = mode.starts_with("SAME");
  pads_more_after = mode == "SAME_UPPER";
}

void Window::pad_evenly(size_t axis, int64_t total) {
  const int64_t less = total >> 1;
  before[axis] = pads_more_after ? less : total - less;
  after[axis] = total - before[axis];
}

void Window::resolve_same_padding(const Site& site) {
  if (!pads_same) return;
  const auto size = [&](size_t axis) { return site.known_size(0, 2 + static_cast<int64_t>(axis)); };
  for (size_t axis = 0; axis < axes(); ++axis)
    if (strides[axis] > 1 && size(axis) < 0) return;
  for (size_t axis = 0; axis < axes(); ++axis) {
    const int64_t last_step = strides[axis] == 1 ? 1 : (size(axis) - 1) % strides[axis] + 1;
    pad_evenly(axis, std::max<int64_t>(span(axis) - last_step, 0));
  }
  pads_same = false;
}

std::pair<Value, Value> Window::same_padding(size_t axis, Value size) const {
  const Value last_step = binary(Binary::Mod, size - 1, static_cast<double>(strides[axis])) + 1;
  const Value total = maximum(static_cast<double>(span(axis)) - last_step, 0);
  const Value first = (total + (pads_more_after ? 0 : 1)) / 2;
  return {first, total - first};
}

Window Window::plane() const {
  Window window = *this;
  for (Shape* list :
       {&window.kernel, &window.strides, &window.dilations, &window.before, &window.after}) {
    if (axes() == 1) list->push_back(list == &window.before || list == &window.after ? 0 : 1);
    list->erase(list->begin(), list->end() - 2);
  }
  return window;
}

}  // namespace snugfit::mnn
