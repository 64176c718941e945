#include <algorithm>

#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

/// A bound for each axis, of which those that are masked or dropped are replaced by `others`.
std::string bounds(Lifter& to, std::string_view key, const Shape& is_replaced,
                   const Shape& others) {
  if (to.graph().constant(to.var(key).name) != nullptr) {
    Shape values = to.list(key);
    for (size_t axis = 0; axis < others.size(); ++axis)
      if (is_replaced.at(axis) != 0) values.at(axis) = others[axis];
    return to.integers(values);
  }
  const Tensor mask =
      cast(Tensor::of(DType::Int64, {std::ssize(is_replaced)}, is_replaced), DType::Bool);
  return to.add("Where",
                {to.constant(to.prefix + "/mask", mask), to.integers(others), to.in_int64(key)});
}

/// Of any tensor with the shape of the op's x.
std::string sliced_by_index(Lifter& to, const std::string& tensor) {
  const int rank = to.var("x").rank();
  Shape steps = to.list("stride", Shape(rank, 1));
  const Shape drops = to.list("squeeze_mask", Shape(rank));
  Shape starts(rank), ends(rank), dropped;
  Shape is_open_ended = to.list("end_mask", Shape(rank));
  for (int axis = 0; axis < rank; ++axis) {
    if (drops.at(axis) != 0) {
      dropped.push_back(axis);
      steps.at(axis) = is_open_ended.at(axis) = 1;
    }
    starts[axis] = steps.at(axis) > 0 ? 0 : INT64_MAX;
    ends[axis] = steps[axis] > 0 ? INT64_MAX : INT64_MIN;
  }
  std::string part =
      to.add("Slice", {tensor, bounds(to, "begin", to.list("begin_mask", Shape(rank)), starts),
                       bounds(to, "end", is_open_ended, ends), to.integers(axes_between(0, rank)),
                       to.integers(steps)});
  if (dropped.empty()) return part;
  part = to.add("Slice", {part, to.integers(Shape(dropped.size())),
                          to.integers(Shape(dropped.size(), 1)), to.integers(dropped)});
  return to.add_with_axes("Squeeze", part, dropped);
}

std::string count_up(Lifter& to, const std::string& end, int64_t step = 1) {
  return to.add("Range", {to.index(0), end, to.index(step)});
}

std::string size_of(Lifter& to, const std::string& tensor, int64_t axis) {
  return to.add("Gather", {to.add("Shape", {tensor}), to.index(axis)});
}

}  // namespace

std::string lift_slice_by_index(Lifter& to) { return sliced_by_index(to, to.in("x")); }

std::string lift_slice_by_size(Lifter& to) {
  const int rank = to.var("x").rank();
  const std::string sizes = to.in_int64("size");
  const std::string rest =
      to.add("Slice", {to.in("x"), to.in_int64("begin"), to.integers(Shape(rank, INT64_MAX))});
  const std::string ends =
      to.add("Where", {to.add("Less", {sizes, to.index(0)}), to.index(INT64_MAX), sizes});
  return to.add("Slice", {rest, to.integers(Shape(rank)), ends});
}

std::string lift_slice_update(Lifter& to) {
  // Slicing the elements' own numbers tells where the new ones go.
  const std::string x = to.in("x");
  const std::string shape = to.add("Shape", {x});
  const std::string places =
      sliced_by_index(to, to.reshape(count_up(to, to.add("Size", {x})), shape));
  const auto flat = [&](const std::string& tensor) {
    return to.add("Reshape", {tensor, to.integers({-1})});
  };
  return to.reshape(to.add("ScatterElements", {flat(x), flat(places), flat(to.in("update"))}),
                    shape);
}

std::string lift_crop(Lifter& to) {
  std::string x = to.in("x");
  for (const auto& [key, axis] : {std::pair("crop_height", -2), std::pair("crop_width", -1)}) {
    const Shape margins = to.list(key);
    x = to.slice(x, axis, margins.at(0), margins.at(1) > 0 ? -margins[1] : INT64_MAX);
  }
  return x;
}

std::string lift_gather(Lifter& to) {
  const std::string x = to.in("x");
  std::string indices = to.in_int64("indices");
  const int64_t batch_axes = to.integer("batch_dims", 0);
  if (to.op().type == "gather_nd")
    return to.add("GatherND", {x, indices}, {{"batch_dims", batch_axes}});
  const int64_t axis = to.axis_of("x", 0);
  if (batch_axes == 0) return to.add(to.onnx_op(), {x, indices}, {{"axis", axis}});
  if (axis != batch_axes) fail("batch_dims is supported only right before the axis");
  return to.add("GatherND", {x, to.unsqueeze(indices, {-1})}, {{"batch_dims", batch_axes}});
}

std::string lift_scatter(Lifter& to) {
  std::string mode = to.text("mode", "add");
  std::string updates = to.in("updates");
  if (mode == "sub") updates = to.add("Neg", {updates});
  if (mode == "div") updates = to.add("Reciprocal", {updates});
  mode = mode == "update" ? "none" : mode == "sub" ? "add" : mode == "div" ? "mul" : mode;
  Attributes attributes{{"reduction", mode}};
  std::string indices = to.in_int64("indices");
  if (to.op().type != "scatter_nd") attributes["axis"] = to.axis_of("data", 0);
  if (to.op().type == "scatter") {
    if (to.var("indices").rank() != 1) fail("its indices are no vector");
    indices = to.add("Expand", {to.along(indices, to.axis_of("data", 0), to.var("data").rank()),
                                to.add("Shape", {updates})});
  }
  return to.add(to.onnx_op(), {to.in("data"), indices, updates}, attributes);
}

std::string lift_one_hot(Lifter& to) {
  const int rank = to.result().rank();
  const int axis = axis_within(to.integer("axis", -1), rank);
  const std::string places = to.along(count_up(to, to.in_int64("one_hot_vector_size")), axis, rank);
  const std::string hot = to.add("Equal", {to.unsqueeze(to.in_int64("indices"), {axis}), places});
  if (to.result().dtype == DType::Bool)
    return to.integer("on_value") != 0 ? hot : to.add("Not", {hot});
  return to.add("Where", {hot, to.in("on_value"), to.in("off_value")});
}

std::string lift_band_part(Lifter& to) {
  std::string x =
      to.cast(to.in("x"), is_float(to.result().dtype) ? to.result().dtype : DType::Int64);
  if (const int64_t lower = to.integer("lower", -1); lower >= 0)
    x = to.add("Trilu", {x, to.index(-lower)});
  if (const int64_t upper = to.integer("upper", -1); upper >= 0)
    x = to.add("Trilu", {x, to.index(upper)}, {{"upper", int64_t{0}}});
  return to.cast(x, to.result().dtype);
}

std::string lift_non_zero(Lifter& to) {
  return to.cast(to.transpose(to.add("NonZero", {to.in("x")}), {1, 0}), to.result().dtype);
}

std::string lift_sliding_windows(Lifter& to) {
  const std::string x = to.in("x");
  const int64_t axis = to.axis_of("x");
  const int64_t size = to.integer("size");
  const std::string starts = count_up(to, to.add("Sub", {size_of(to, x, axis), to.index(size - 1)}),
                                      to.integer("stride", 1));
  return to.add("Gather",
                {x, to.add("Add", {to.unsqueeze(starts, {1}), count_up(to, to.index(size))})},
                {{"axis", axis}});
}

}  // namespace snugfit::coreml
