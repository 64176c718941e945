#include <algorithm>

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"

namespace snugfit::decompose {
namespace {

/// For the last two axes of the input, how far each place lies above the diagonal.
Value diagonal_offsets(const Site& site) {
  return range(0, site.size(0, -1)) - unsqueeze(range(0, site.size(0, -2)), {1});
}

/// An input that only limits something, as int64. A constant is clamped to fit 32 bits.
Value bounds(const Site& site, size_t input) {
  std::optional<Shape> values = site.integers(input);
  if (!values) return cast(site.in(input), DType::Int64);
  for (int64_t& value : *values) value = std::clamp(value, -kOpenEnd / 2, kOpenEnd / 2);
  return integers(*values);
}

Value gathered_slice(const Value& x, int64_t axis, const Value& start, const Value& end,
                     const Value& step) {
  const Value size = size_of(x, axis);
  const Value backward = cast(step < 0, DType::Int64);
  const auto place = [&](const Value& bound, const Operand& least) {
    return minimum(maximum(select(bound < 0, bound + size, bound), least), size - backward);
  };
  return gather(x, range(place(start, 0), place(end, 0 - backward), step), axis);
}

}  // namespace

void eye_like(const Site& site) {
  const DType dtype = onnx_type(site.node.integer("dtype", 0)).value_or(site.in(0).dtype);
  site.out(cast(equals(diagonal_offsets(site), site.node.integer("k", 0)), dtype));
}

void trilu(const Site& site) {
  const Operand diagonal = site.has(1) ? Operand(reshape(bounds(site, 1), {})) : Operand(0);
  const Value offsets = diagonal_offsets(site);
  const bool is_upper = site.node.integer("upper", 1) != 0;
  site.out(select(is_upper ? offsets < diagonal : offsets > diagonal, 0, site.in(0)));
}

void one_hot(const Site& site) {
  const int rank = static_cast<int>(site.rank(0)) + 1;
  const int axis = axis_within(site.node.integer("axis", -1), rank);
  const Value depth = cast(site.scalar_in(1), DType::Int64);
  const Value given = cast(site.in(0), DType::Int64);
  const Value indices = unsqueeze(select(given < 0, given + depth, given), {axis});
  const Value is_hot = equals(indices, along(range(0, depth), axis, rank));
  site.out(select(is_hot, gather(site.in(2), 1), gather(site.in(2), 0)));
}

void hardmax(const Site& site) {
  int64_t axis = site.node.integer("axis", -1);
  if (axis >= 0) axis -= site.rank(0);
  const Value best = op("ArgMax", {site.in(0)}, {{"axis", axis}}, DType::Int64);
  site.out(cast(equals(best, along(range(0, site.size(0, axis)), axis, 0)), site.in(0).dtype));
}

void compress(const Site& site) {
  const Value x = site.node.attributes.contains("axis") ? site.in(0) : reshape(site.in(0), {-1});
  const Value places = squeeze(op("NonZero", {site.in(1)}, {}, DType::Int64), {0});
  site.out(gather(x, places, site.node.integer("axis", 0)));
}

void slice_by_gathering(const Site& site) {
  const int64_t count = site.known_size(1, 0);
  std::optional<Shape> axes = site.integers(3);
  if (!site.has(3) && count < 0) fail("the number of its axes is unknown");
  if (!site.has(3)) axes = axes_between(0, count);
  Value starts = bounds(site, 1);
  Value ends = bounds(site, 2);
  Value steps = site.has(4) ? bounds(site, 4) : starts * 0 + 1;
  if (!axes) {
    axes = axes_between(0, site.rank(0));
    starts = spread_over_axes(starts, site.in(3), site.rank(0), 0);
    ends = spread_over_axes(ends, site.in(3), site.rank(0), kOpenEnd / 2);
    steps = spread_over_axes(steps, site.in(3), site.rank(0), 1);
  }
  Value x = site.in(0);
  for (size_t i = 0; i < axes->size(); ++i)
    x = gathered_slice(x, site.axis((*axes)[i]), gather(starts, i), gather(ends, i),
                       gather(steps, i));
  site.out(x);
}

void split_by_slicing(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const int64_t count = std::ssize(site.node.outputs);
  const Value equal_share = (site.size(0, axis) + (count - 1)) / count;
  Value start = integers({0});
  for (int64_t i = 0; i < count; ++i) {
    const Value end = start + (site.has(1) ? gather(site.in(1), i) : equal_share);
    site.out(op("Slice", {site.in(0), start, end, integers({axis})}), i);
    start = end;
  }
}

}  // namespace snugfit::decompose
