#include <algorithm>
#include <limits>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// The node's indices, with negative ones counted from the end, which MIL leaves undefined.
/// `sizes` is a scalar, or runs along their last axis.
Var wrapped_indices(Lowerer& to, const Var& sizes) {
  const Var indices = to.in(1);
  if (to.view().is_never_negative(1)) return indices;
  if (const Tensor* fixed = to.fixed(1)) {
    Shape places = to_integers(*fixed);

    if (const Tensor* known = to.known(sizes); known != nullptr && known->count() > 0) {
      const Shape ends = to_integers(*known);
      for (size_t i = 0; i < places.size(); ++i)
        if (places[i] < 0) places[i] += ends[i % ends.size()];
      return to.constant(int_vector(places).reshaped(indices.shape));
    }
  }
  const Var valid = to.compare("greater_equal", indices, to.scalar(DType::Int32, 0));
  return to.select(valid, indices, to.binary("add", indices, sizes));
}

/// Those that the last axis of the indices runs over.
Var indexed_sizes(Lowerer& to, const Var& data, int first_axis) {
  const Shape shape = to.in(1).shape;
  const int64_t depth = shape.at(shape.size() - 1);
  if (depth < 1 || first_axis + depth > data.rank()) fail("its indices do not suit its data");
  return to.sizes_of(data, first_axis, first_axis + static_cast<int>(depth));
}

std::string scatter_mode(const Lowerer& to) {
  const std::string reduction = to.view().choice("reduction", {"none", "add", "mul", "max", "min"});
  return reduction == "none" ? "update" : reduction;
}

/// ONNX lets the indices be smaller than the data on every axis; MIL only on the indexed one.
/// These are the other axes on which they may be smaller.
Shape partly_indexed_axes(Lowerer& to, int axis) {
  const Shape data = to.in(0).shape;
  const Shape indices = to.in(1).shape;
  Shape axes = axes_between(0, std::ssize(data));
  std::erase_if(axes, [&](int64_t other) {
    return other == axis || (data[other] != kUnknownSize && data[other] == indices.at(other)) ||
           have_equal_size(to.view().type(0), to.view().type(1), other);
  });
  return axes;
}

/// For `scatter_nd`: each index with its own place on every other axis, along a new last axis.
Var full_coordinates(Lowerer& to, const Var& indices, int axis) {
  const int rank = indices.rank();
  const Var nothing = to.binary("mul", indices, 0);
  std::vector<Var> coordinates;
  for (int other = 0; other < rank; ++other) {
    const Var places =
        to.expand_dims(to.count_up(to.size_of(indices, other)), axes_between(1, rank - other));
    coordinates.push_back(
        to.expand_dims(other == axis ? indices : to.binary("add", nothing, places), {rank}));
  }
  return to.concat(coordinates, rank);
}

Var scatter_nd(Lowerer& to, const Var& data, const Var& indices) {
  return to.op("scatter_nd",
               {{"data", data},
                {"indices", indices},
                {"updates", to.as_number(to.in(2))},
                {"mode", scatter_mode(to)},
                {"validate_indices", bool_scalar(false)}},
               data.dtype, data.shape);
}

/// A bound beyond int32 can only mean an end of the axis.
std::optional<int64_t> slice_bound(int64_t bound, bool open_upward) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  if (open_upward ? bound >= kLimit : bound <= -kLimit) return std::nullopt;
  return std::clamp(bound, -kLimit, kLimit);
}

/// One for each axis of x, from bounds for `axes` that are computed at run time.
Var spread_bounds(Lowerer& to, size_t input, const Shape& axes, int rank) {
  const Var bounds = to.in(input);
  std::vector<Var> parts(rank, to.constant(int_vector({0})));
  for (size_t i = 0; i < axes.size(); ++i) parts[axes[i]] = to.slice(bounds, {{0, i, i + 1}});
  return to.concat(parts, 0);
}

}  // namespace

bool is_native_slice(const NodeView& site) {
  return (!site.has(3) || site.constant(3) != nullptr) &&
         (!site.has(4) || site.constant(4) != nullptr);
}

Var lower_slice(Lowerer& to) {
  const Var x = to.in(0);
  const std::optional<Shape> starts = to.view().integers(1);
  const std::optional<Shape> ends = to.view().integers(2);
  const int64_t count = starts ? std::ssize(*starts) : to.in(1).shape.at(0);
  Shape axes = to.integers(3, "axes").value_or(axes_between(0, std::min<int64_t>(count, x.rank())));
  const Shape steps = to.integers(4, "steps").value_or(Shape(axes.size(), 1));
  if (count != kUnknownSize ? count != std::ssize(axes) : !to.has(3))
    fail("its bounds do not suit its axes");
  std::vector<AxisSlice> slices;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = std::clamp<int64_t>(steps.at(i), -INT32_MAX, INT32_MAX);
    const int axis = axis_within(axes[i], x.rank());
    axes[i] = axis;
    slices.push_back({axis, starts ? slice_bound(starts->at(i), step < 0) : 0,
                      ends ? slice_bound(ends->at(i), step > 0) : 0, step});
  }
  // Going backward from before the first element, ONNX starts at it, and MIL gives nothing.
  const bool may_start_before = std::ranges::any_of(slices, [&](const AxisSlice& slice) {
    return slice.step < 0 &&
           (!starts || (x.shape[slice.axis] == kUnknownSize && slice.begin.value_or(0) < -1));
  });
  if (starts && ends && !may_start_before) return to.slice(x, slices);

  Shape begin(x.rank()), end(x.rank()), shape = x.shape;
  Shape stride(x.rank(), 1), from_start(x.rank(), 1), to_end(x.rank(), 1);
  for (const AxisSlice& slice : slices) {
    begin[slice.axis] = slice.begin.value_or(0);
    end[slice.axis] = slice.end.value_or(0);
    stride[slice.axis] = slice.step;
    from_start[slice.axis] = slice.begin ? 0 : 1;
    to_end[slice.axis] = slice.end ? 0 : 1;
    shape[slice.axis] = kUnknownSize;
  }
  Var first =
      starts ? to.constant("begin", int_vector(begin)) : spread_bounds(to, 1, axes, x.rank());
  if (may_start_before) first = to.binary("maximum", first, to.binary("mul", to.sizes_of(x), -1));
  return to.op(
      "slice_by_index",
      {{"x", x},
       {"begin", first},
       {"end", ends ? to.constant("end", int_vector(end)) : spread_bounds(to, 2, axes, x.rank())},
       {"stride", to.constant("stride", int_vector(stride))},
       {"begin_mask", cast(int_vector(from_start), DType::Bool)},
       {"end_mask", cast(int_vector(to_end), DType::Bool)}},
      x.dtype, shape);
}

Var lower_gather(Lowerer& to) {
  const Var x = to.in(0);
  const int axis = axis_within(to.node().integer("axis", 0), x.rank());
  if (const Tensor* indices = to.fixed(1); indices != nullptr && indices->rank() == 0) {
    const int64_t place = to_integers(*indices)[0];
    if (x.shape[axis] != kUnknownSize && (place < -x.shape[axis] || place >= x.shape[axis]))
      fail("index {} is out of range for size {}", place, x.shape[axis]);
    return to.slice(x, {{axis, place, std::nullopt, 1, true}});
  }
  return to.gather(x, wrapped_indices(to, to.size_of(x, axis)), axis);
}

Var lower_gather_elements(Lowerer& to) {
  const Var x = to.as_number(to.in(0));
  const int axis = axis_within(to.node().integer("axis", 0), x.rank());
  const Var indices = wrapped_indices(to, to.size_of(x, axis));
  Var part = x;
  for (const int64_t place : partly_indexed_axes(to, axis)) {
    const int other = static_cast<int>(place);
    part = indices.shape[other] != kUnknownSize
               ? to.slice(part, {{other, 0, indices.shape[other]}})
               : to.slice_at_run_time(part, other, to.constant(int_vector({0})),
                                      to.sizes_of(indices, other, other + 1));
  }
  return to.gather_along_axis(part, indices, axis);
}

Var lower_gather_nd(Lowerer& to) {
  const Var x = to.as_number(to.in(0));
  const int batch_axes = axis_within(to.node().integer("batch_dims", 0), x.rank());
  const Var indices = wrapped_indices(to, indexed_sizes(to, x, batch_axes));
  Shape shape(indices.shape.begin(), indices.shape.end() - 1);
  shape.insert(shape.end(), x.shape.begin() + batch_axes + indices.shape.back(), x.shape.end());
  return to.op("gather_nd",
               {{"x", x},
                {"indices", indices},
                {"batch_dims", int_scalar(batch_axes)},
                {"validate_indices", bool_scalar(false)}},
               x.dtype, shape);
}

Var lower_scatter_elements(Lowerer& to) {
  const Var data = to.as_number(to.in(0));
  const int axis = axis_within(to.node().integer("axis", 0), data.rank());
  const Var indices = wrapped_indices(to, to.size_of(data, axis));
  if (!partly_indexed_axes(to, axis).empty())
    return scatter_nd(to, data, full_coordinates(to, indices, axis));
  return to.op("scatter_along_axis",
               {{"data", data},
                {"indices", indices},
                {"updates", to.as_number(to.in(2))},
                {"axis", int_scalar(axis)},
                {"mode", scatter_mode(to)},
                {"validate_indices", bool_scalar(false)}},
               data.dtype, data.shape);
}

Var lower_scatter_nd(Lowerer& to) {
  if (std::ranges::count(to.in(2).shape, 0) > 0) return to.in(0);
  const Var data = to.as_number(to.in(0));
  return scatter_nd(to, data, wrapped_indices(to, indexed_sizes(to, data, 0)));
}

Var lower_non_zero(Lowerer& to) {
  const Var x = to.in(0);
  if (x.shape.empty()) fail("Core ML has it for no scalar");
  return to.transpose(to.op("non_zero", {{"x", x}}, DType::Int32, {kUnknownSize, x.rank()}),
                      {1, 0});
}

}  // namespace snugfit::coreml
