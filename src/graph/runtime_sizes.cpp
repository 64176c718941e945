#include "graph/runtime_sizes.h"

#include <algorithm>

#include "base/limits.h"

namespace snugfit {

std::vector<WindowAxis> window_axes(const Shape& kernel, const Shape& strides,
                                    const Shape& dilations, const Shape& pads) {
  const auto suits = [](const Shape& values, size_t count, int64_t least) {
    return values.size() == count && std::ranges::all_of(values, [&](int64_t value) {
             return value >= least && value <= limits::kWindow;
           });
  };
  const size_t count = kernel.size();
  if (!suits(kernel, count, 1) || !suits(strides, count, 1) || !suits(dilations, count, 1) ||
      !suits(pads, 2 * count, 0))
    return {};
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < count; ++i)
    axes.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[count + i]});
  return axes;
}

WindowAxis with_pool_pads(WindowAxis axis, const std::string& auto_pad, int64_t size) {
  if (auto_pad == "VALID") axis.before = axis.after = 0;
  if (!auto_pad.starts_with("SAME")) return axis;
  const int64_t total = (divide_up(size, axis.stride) - 1) * axis.stride + axis.kernel - size;
  axis.before = (auto_pad == "SAME_LOWER" ? total + 1 : total) / 2;
  axis.after = total - axis.before;
  return axis;
}

int64_t pooled_size(const WindowAxis& axis, int64_t size, bool rounds_up) {
  const int64_t room = size + axis.before + axis.after - axis.span();
  int64_t steps = room / axis.stride;
  if (rounds_up && room > 0 && room % axis.stride != 0) ++steps;
  if (rounds_up && steps * axis.stride >= size + axis.before) --steps;
  return steps + 1;
}

WindowAxis with_transposed_pads(WindowAxis axis, const std::string& auto_pad,
                                int64_t output_padding) {
  if (auto_pad == "VALID") axis.before = axis.after = 0;
  if (!auto_pad.starts_with("SAME")) return axis;
  const int64_t total = std::max<int64_t>(axis.span() + output_padding - axis.stride, 0);
  axis.before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
  return axis;
}

int64_t resized_size(int64_t size, float scale) {
  const float scaled = static_cast<float>(size) * scale;
  return scaled >= 0 && scaled <= limits::kElements ? static_cast<int64_t>(scaled) : -1;
}

}  // namespace snugfit
