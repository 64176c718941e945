#include <algorithm>

#include "formats/coreml/lower/known_elements.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// The places along an axis from which padding of this mode takes its values.
Shape padded_places(const std::string& mode, int64_t size, int64_t before, int64_t after) {
  if (size <= 0) fail("{} padding needs an axis that is not empty", mode);
  element_count({size + before + after});
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(1, 2 * size - 2);
  Shape places = axes_between(-before, size + after);
  for (int64_t& place : places) {
    const int64_t phase = (place % period + period) % period;
    place = mode == "edge" ? std::clamp<int64_t>(place, 0, size - 1)
            : phase < size ? phase
                           : period - phase;
  }
  return places;
}

Var pad_by_joining(Lowerer& to, const Var& x, const Var& value, int axis, int64_t before,
                   int64_t after) {
  const auto margin = [&](int64_t size) {
    Shape shape = x.shape;
    shape[axis] = size;
    if (size == 0) return Var{{}, x.dtype, shape};
    const Var sizes = to.concat({to.sizes_of(x, 0, axis), to.constant(int_vector({size})),
                                 to.sizes_of(x, axis + 1, x.rank())},
                                0);
    return to.fill(sizes, value, shape);
  };
  return to.concat({margin(before), x, margin(after)}, axis);
}

Var padding_value(Lowerer& to) {
  return to.has(2) ? to.reshape(to.in(2), {}) : to.real("value", 0);
}

/// Looks up the places that `padded_places` would give, for scalar pads of either sign.
Var pad_axis_at_run_time(Lowerer& to, const Var& x, int axis, const std::string& mode,
                         const Var& before, const Var& after) {
  // Negative pads crop first, and the rest is padded from what remains.
  const Var skipped = to.binary("maximum", to.binary("mul", before, -1), 0);
  const Var size = to.binary("add", to.binary("sub", to.size_of(x, axis), skipped),
                             to.binary("minimum", after, 0));
  const Var last = to.binary("sub", size, 1);
  const Var total = to.binary("add", to.binary("add", to.size_of(x, axis), before), after);
  const Var places = to.binary("sub", to.count_up(total), to.binary("maximum", before, 0));
  const auto look_up = [&](const Var& inside) {
    return to.gather(x, to.binary("add", inside, skipped), axis);
  };
  if (mode == "wrap" || mode == "reflect") {
    const Var period = mode == "wrap" ? size : to.binary("maximum", to.binary("mul", last, 2), 1);
    const Var turns = to.binary("floor_div", places, period);
    const Var phase = to.binary("sub", places, to.binary("mul", turns, period));
    if (mode == "wrap") return look_up(phase);
    return look_up(to.binary("minimum", phase, to.binary("sub", period, phase)));
  }
  const Var nearest = to.binary("minimum", to.binary("maximum", places, 0), last);
  Var edged = look_up(nearest);
  if (mode == "edge") return edged;
  const Var is_inside = to.compare("equal", nearest, places);
  return to.select(to.expand_dims(is_inside, axes_between(1, x.rank() - axis)), edged,
                   padding_value(to));
}

/// Axes whose pads are known to be 0 are left alone, and so keep a fixed size.
Var pad_at_run_time(Lowerer& to, const Shape& axes, const std::string& mode) {
  Var x = to.in(0);
  const Elements known = known_elements(to.graph, to.index, to.node().input(1));
  const auto pad = [&](size_t place) {
    return to.slice(to.in(1), {{0, place, std::nullopt, 1, true}});
  };
  const auto is_zero = [&](size_t place) { return place < known.size() && known[place] == 0; };
  for (size_t i = 0; i < axes.size(); ++i) {
    if (is_zero(i) && is_zero(axes.size() + i)) continue;
    const Var before = pad(i);
    x = pad_axis_at_run_time(to, x, axis_within(axes[i], x.rank()), mode, before,
                             pad(axes.size() + i));
  }
  return x;
}

}  // namespace

Var lower_pad(Lowerer& to) {
  Var x = to.in(0);
  const Shape axes = to.integers("axes", 3).value_or(axes_between(0, x.rank()));
  const std::string mode = to.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (to.has(1) && to.fixed(1) == nullptr) return pad_at_run_time(to, axes, mode);
  const Shape pads = to.integers("pads", 1).value_or(Shape{});
  if (pads.size() != 2 * axes.size()) fail("has {} pads for {} axes", pads.size(), axes.size());

  Shape pairs(2 * x.shape.size());
  std::vector<AxisSlice> crops;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axis_within(axes[i], x.rank());
    const int64_t before = to_integers(int_scalar(pads[i]))[0];
    const int64_t after = to_integers(int_scalar(pads[axes.size() + i]))[0];
    pairs[2 * axis] = std::max<int64_t>(0, before);
    pairs[2 * axis + 1] = std::max<int64_t>(0, after);
    crops.push_back(
        {axis, std::max<int64_t>(0, -before), after < 0 ? std::optional(after) : std::nullopt});
  }
  x = to.slice(x, crops);

  const std::optional<float> fixed_value =
      to.has(2) ? to.graph.scalar(to.node().input(2)) : to.node().get("value", 0.0F);
  bool native = is_float(x.dtype) && fixed_value && mode != "wrap";
  Shape shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t most = std::max(pairs[2 * axis], pairs[2 * axis + 1]);
    if (most > 0 && mode != "constant" &&
        (axis < x.rank() - 2 || (mode == "reflect" && shape[axis] >= 0 && most >= shape[axis])))
      native = false;
    if (shape[axis] != kUnknownSize) shape[axis] += pairs[2 * axis] + pairs[2 * axis + 1];
  }
  if (std::ranges::count(pairs, 0) == std::ssize(pairs)) return x;
  if (native)
    return to.op("pad",
                 {{"x", x},
                  {"pad", int_vector(pairs)},
                  {"mode", mode == "edge" ? "replicate" : mode},
                  {"constant_val", to.scalar(x.dtype, *fixed_value)}},
                 x.dtype, shape);

  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = pairs[2 * axis];
    const int64_t after = pairs[2 * axis + 1];
    if (before + after == 0) continue;
    if (mode == "constant")
      x = pad_by_joining(to, x, padding_value(to), axis, before, after);
    else if (x.shape[axis] == kUnknownSize)
      x = pad_axis_at_run_time(to, x, axis, mode, to.constant(int_scalar(before)),
                               to.constant(int_scalar(after)));
    else
      x = to.gather(x, to.constant(int_vector(padded_places(mode, x.shape[axis], before, after))),
                    axis);
  }
  return x;
}

}  // namespace snugfit::coreml
