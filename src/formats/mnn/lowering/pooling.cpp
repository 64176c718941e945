#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"
#include "formats/mnn/lowering/window.h"

namespace snugfit::mnn {
namespace {

/// Whether MNN's own pooling gives what ONNX's does.
bool suits_mnn(const Site& site, const Window& window) {
  const auto is_float_type = site.type(0).dtype && is_float(*site.type(0).dtype);
  if (!is_float_type || site.node.is("LpPool") || window.axes() > 2 || window.pads_same ||
      window.before != window.after || site.flag("ceil_mode"))
    return false;
  for (size_t axis = 0; axis < window.axes(); ++axis)
    if (window.dilations[axis] != 1 || window.before[axis] >= window.kernel[axis]) return false;
  return true;
}

void lower_to_pooling(const Site& site, const Window& window) {
  constexpr uint8_t kWithPadding = 1;
  constexpr uint8_t kWithoutPadding = 2;
  const Window plane = window.plane();
  Table parameters;
  const auto pair = [&](int x_slot, const Shape& values) {
    parameters.integer(x_slot, values[1]).integer(x_slot + 1, values[0]);
  };
  pair(pool_field::PadX, plane.before);
  pair(pool_field::KernelX, plane.kernel);
  pair(pool_field::StrideX, plane.strides);
  parameters.flag(pool_field::IsAverage, site.node.is("AveragePool"))
      .flag(pool_field::RoundsUp, false)
      .byte(pool_field::CountType, site.flag("count_include_pad") ? kWithPadding : kWithoutPadding);
  const Packed x = site.packed_as(0, window.form(), site.known_size(0, 1));
  site.out(x.with(site.builder.add(op::kPooling, {x.value}, true, std::move(parameters))));
}

/// The places that each window covers along one axis, as [windows, taps].
struct Taps {
  Value places;
  Value size;  ///< of the input
  Value end;   ///< of its padding

  Value inside() const { return equals(clamp(places, 0, size - 1), places); }

  /// Reduces each window, with `outside` for the places beyond the input.
  Value reduced(Reduction operation, Value x, int64_t axis, int64_t rank, double outside) const {
    Shape trailing(rank - axis - 1);
    std::iota(trailing.begin(), trailing.end(), 2);
    const Value values = gather(x, clamp(places, 0, size - 1), axis);
    return reduce(operation, select(unsqueeze(inside(), trailing), values, outside), {axis + 1},
                  false);
  }
};

Taps taps_along(const Site& site, const Window& window, int64_t axis) {
  const auto number = [&](int64_t value) {
    return site.builder.scalar(static_cast<double>(value), false);
  };
  const Value size = site.size(0, 2 + axis);
  const Value stride = number(window.strides[axis]);
  const Value span = number(window.span(axis));
  Value before = number(window.before[axis]);
  Value after = number(window.after[axis]);
  if (window.pads_same) std::tie(before, after) = window.same_padding(axis, size);
  const Value end = size + after;
  Value limit = end - span + 1;
  // Rounding up adds a window, unless that would start in the padding.
  if (site.flag("ceil_mode")) limit = minimum(limit + stride - 1, size);
  const Value starts = unsqueeze(range(-before, limit, stride), {1});
  return {starts + range(0, span, number(window.dilations[axis])), size, end};
}

}  // namespace

void lower_pool(const Site& site) {
  if (site.wants(1)) fail("its indices are not supported");
  Window window(site, site.node.get("kernel_shape", Shape()));
  window.resolve_same_padding(site);
  if (suits_mnn(site, window)) return lower_to_pooling(site, window);

  // Each of these pools can be done one axis at a time.
  const int64_t rank = std::ssize(window.kernel) + 2;
  const auto power = static_cast<double>(site.node.integer("p", 2));
  Value x = site.in(0);
  if (site.node.is("LpPool")) x = binary(Binary::Pow, unary(Unary::Abs, x), power);
  for (int64_t axis = 2; axis < rank; ++axis) {
    const Taps taps = taps_along(site, window, axis - 2);
    x = site.node.is("MaxPool") ? taps.reduced(Reduction::Max, x, axis, rank, -HUGE_VAL)
                                : taps.reduced(Reduction::Sum, x, axis, rank, 0);
    if (!site.node.is("AveragePool")) continue;
    const Value counted = site.flag("count_include_pad") ? taps.places < taps.end : taps.inside();
    x = x / along(reduce(Reduction::Sum, as_float(counted), {1}, false), axis, rank);
  }
  site.out(site.node.is("LpPool") ? binary(Binary::Pow, x, 1 / power) : x);
}

void lower_global_pool(const Site& site) {
  const bool is_average = site.node.is("GlobalAveragePool");
  if (const Packed* x = site.packed(0);
      x != nullptr && x->form != Packed::Form::Rows && is_average) {
    const Table parameters =
        Table().flag(pool_field::IsGlobal, true).flag(pool_field::IsAverage, true);
    return site.out(x->with(site.builder.add(op::kPooling, {x->value}, true, parameters)));
  }
  if (site.rank(0) < 3) fail("its input has no spatial axis");
  Shape axes(site.rank(0) - 2);
  std::iota(axes.begin(), axes.end(), 2);
  site.out(reduce(is_average ? Reduction::Mean : Reduction::Max, site.in(0), axes, true));
}

void lower_lrn(const Site& site) {
  const int64_t count = site.node.integer("size", 0);
  if (count <= 0 || site.rank(0) < 2) fail("its size or its input is not valid");
  const Value x = site.in(0);
  const Value channels = site.size(0, 1);
  const int64_t before = (count - 1) / 2;
  const Value offsets = range(static_cast<double>(-before),
                              site.builder.scalar(static_cast<double>(count - before), false));
  const Taps taps{unsqueeze(range(0, channels), {1}) + offsets, channels};
  const Value squares = taps.reduced(Reduction::Sum, unary(Unary::Square, x), 1, site.rank(0), 0);
  const double factor = site.node.get("alpha", 1e-4F) / static_cast<double>(count);
  site.out(x / binary(Binary::Pow, squares * factor + site.node.get("bias", 1.0F),
                      site.node.get("beta", 0.75F)));
}

}  // namespace snugfit::mnn
