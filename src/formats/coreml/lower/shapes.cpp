#include <algorithm>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// A value of rank 6 or more keeps the shape that it had; its readers know better.
Var view_as_result(Lowerer& to, const Var& x) {
  const Shape shape = to.result_shape();
  return shape.size() > kHighestRank ? x : to.reshape(x, shape);
}

/// Whether the node's result can be reached by a reshape to constant sizes.
bool has_plain_result(const Lowerer& to, int64_t most_unknown) {
  const std::optional<Shape> from = to.graph.type_of(to.node().input(0)).sizes();
  const std::optional<Shape> shape = to.graph.type_of(to.node().output()).sizes();
  if (shape && unknown_sizes(*shape) <= (shape->size() > kHighestRank ? 0 : most_unknown))
    return true;
  if ((shape && shape->size() > kHighestRank) || (from && from->size() > kHighestRank))
    fail("ranks above {} can be folded only if their sizes are fixed", kHighestRank);
  return false;
}

/// False for sizes that come from shapes and from constants other than 0.
bool may_hold_zero(const Lowerer& to, const std::string& name, int depth = 0) {
  constexpr int kLongestTrail = 8;
  if (const Tensor* tensor = to.graph.constant(name))
    return std::ranges::count(to_integers(*tensor), 0) > 0;
  const Node* node = to.index.producer(name);
  if (node == nullptr || depth == kLongestTrail) return true;
  if (node->is("Shape")) return false;
  const auto holds = [&](const std::string& input) { return may_hold_zero(to, input, depth + 1); };
  if (node->is("Concat") || node->is("Mul")) return std::ranges::any_of(node->inputs, holds);
  for (const char* op : {"Cast", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"})
    if (node->is(op)) return holds(node->input(0));
  return true;
}

/// The length of a vector of sizes, as a shape of which nothing more is known.
Shape shape_from(const Var& sizes) {
  if (sizes.rank() != 1 || sizes.shape[0] == kUnknownSize || sizes.shape[0] > kHighestRank)
    fail("the rank of its result is not known, or is above {}", kHighestRank);
  return Shape(sizes.shape[0], kUnknownSize);
}

/// The places along an axis from which padding of this mode takes its values.
Shape padded_places(const std::string& mode, int64_t size, int64_t before, int64_t after) {
  if (size <= 0) fail("{} padding of this axis needs a size that is fixed", mode);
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

/// MIL's split takes constant sizes only.
std::vector<Var> split_at_run_time(Lowerer& to, const Var& x, int axis, int64_t count) {
  const auto spread = [&](const Var& value, int64_t others) {
    return to.concat({to.constant(int_vector(Shape(axis, others))), value,
                      to.constant(int_vector(Shape(x.rank() - axis - 1, others)))},
                     0);
  };
  Shape shape = x.shape;
  shape[axis] = kUnknownSize;
  std::vector<Var> parts;
  Var begin = to.constant(int_vector({0}));
  for (int64_t i = 0; i < count; ++i) {
    const Var size = to.slice(to.in(1), {{0, i, i + 1}});
    parts.push_back(to.op("slice_by_size",
                          {{"x", x}, {"begin", spread(begin, 0)}, {"size", spread(size, -1)}},
                          x.dtype, shape));
    begin = to.binary("add", begin, size);
  }
  return parts;
}

}  // namespace

Var lower_identity(Lowerer& to) { return to.in(0); }

Var lower_reshape(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 1)) return view_as_result(to, x);
  Var sizes = to.in(1);
  const Shape shape = shape_from(sizes);
  const int rank = static_cast<int>(shape.size());
  // A 0 copies a size: ONNX counts axes from the left for that, and MIL from the right.
  if (rank != x.rank() && to.node().integer("allowzero", 0) == 0 &&
      may_hold_zero(to, to.node().input(1))) {
    const int shared = std::min(rank, x.rank());
    const Var copied =
        to.concat({to.sizes_of(x, 0, shared), to.constant(int_vector(Shape(rank - shared, 1)))}, 0);
    sizes = to.select(to.compare("equal", sizes, to.scalar(DType::Int32, 0)), copied, sizes);
  }
  return to.op("reshape", {{"x", x}, {"shape", sizes}}, x.dtype, shape);
}

Var lower_flatten(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 1)) return view_as_result(to, x);
  const int64_t axis = to.node().integer("axis", 1);
  return to.op("flatten2d", {{"x", x}, {"axis", int_scalar(axis < 0 ? axis + x.rank() : axis)}},
               x.dtype, {kUnknownSize, kUnknownSize});
}

Var lower_squeeze(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 0)) return view_as_result(to, x);
  const std::optional<Shape> axes = to.integers("axes", 1);
  if (!axes) fail("without axes, it needs sizes that are fixed");
  return to.squeeze(x, *axes);
}

Var lower_unsqueeze(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 0)) return view_as_result(to, x);
  return to.expand_dims(x, to.integers("axes", 1).value_or(Shape{}));
}

Var lower_transpose(Lowerer& to) {
  const Var x = to.in(0);
  const Shape from = to.graph.type_of(to.node().input(0)).sizes().value_or(x.shape);
  Shape backward = axes_between(0, std::ssize(from));
  std::ranges::reverse(backward);
  const Shape order = to.node().get("perm", backward);
  return from.size() > kHighestRank ? to.rearrange(x, from, order) : to.transpose(x, order);
}

Var lower_depth_to_space(Lowerer& to) {
  const Var x = to.in(0);
  const Shape& from = x.shape;
  const int64_t block = to.node().integer("blocksize", 1);
  const int64_t depth = to.result_shape().at(1);
  if (to.node().get<std::string>("mode", "DCR") == "DCR")
    return view_as_result(to,
                          to.rearrange(x, {from.at(0), block, block, depth, from.at(2), from.at(3)},
                                       {0, 3, 4, 1, 5, 2}));
  return view_as_result(to,
                        to.rearrange(x, {from.at(0), depth, block, block, from.at(2), from.at(3)},
                                     {0, 1, 4, 2, 5, 3}));
}

Var lower_space_to_depth(Lowerer& to) {
  const Var x = to.in(0);
  const Shape shape = to.result_shape();
  const int64_t block = to.node().integer("blocksize", 1);
  const Shape from{shape.at(0), x.shape.at(1), shape.at(2), block, shape.at(3), block};
  return view_as_result(to, to.rearrange(x, from, {0, 3, 5, 1, 2, 4}));
}

Var lower_shape(Lowerer& to) {
  const Var x = to.in(0);
  const auto place = [&](const char* attribute, int64_t otherwise) {
    const int64_t axis = to.node().integer(attribute, otherwise);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  return to.sizes_of(x, place("start", 0), place("end", x.rank()));
}

Var lower_size(Lowerer& to) {
  const Var x = to.in(0);
  if (unknown_sizes(x.shape) == 0) return to.constant(int_scalar(element_count(x.shape)));
  return to.reduce("reduce_prod", to.sizes_of(x), {0}, false);
}

Var lower_concat(Lowerer& to) {
  std::vector<Var> values;
  for (const std::string& name : to.node().inputs) values.push_back(to.value(name));
  return to.concat(values, axis_within(to.node().integer("axis", 0), values.at(0).rank()));
}

Var lower_split(Lowerer& to) {
  const Node& node = to.node();
  const Var x = to.in(0);
  const int axis = axis_within(node.integer("axis", 0), x.rank());
  const auto count = std::ssize(node.outputs);
  if (count == 1) return x;
  Shape sizes = to.graph.integers(node, "split", 1).value_or(Shape(count, kUnknownSize));
  if (!to.has(1) && unknown_sizes(sizes) > 0 && x.shape[axis] != kUnknownSize) {
    sizes.assign(count, divide_up(x.shape[axis], count));
    sizes.back() = x.shape[axis] - (count - 1) * sizes[0];
  }
  std::vector<Var> parts(count, x);
  for (int64_t i = 0; i < count; ++i) parts[i].shape[axis] = sizes.at(i);
  Parameters parameters{{"x", x}, {"axis", int_scalar(axis)}};
  if (unknown_sizes(sizes) == 0)
    parameters.emplace_back("split_sizes", int_vector(sizes));
  else
    parameters.emplace_back("num_splits", int_scalar(count));
  const bool sizes_are_computed = to.has(1) && to.fixed(1) == nullptr;
  parts = sizes_are_computed ? split_at_run_time(to, x, axis, count)
                             : to.op("split", parameters, parts);
  for (int64_t i = 1; i < count; ++i) to.define(node.outputs[i], parts[i]);
  return parts[0];
}

Var lower_expand(Lowerer& to) {
  const Var x = to.in(0);
  const std::optional<Shape> shape = to.graph.type_of(to.node().output()).static_shape();
  if (!shape || unknown_sizes(x.shape) > 0) {
    const Var sizes = to.in(1);
    const Var nothing =
        to.fill(sizes, to.scalar(x.dtype, 0),
                to.fixed(1) != nullptr ? to_integers(*to.fixed(1)) : shape_from(sizes));
    return to.binary(x.dtype == DType::Bool ? "logical_or" : "add", x, nothing);
  }
  const Var ranked = to.reshape(x, broadcast(x.shape, Shape(shape->size(), 1)));
  if (ranked.shape == *shape) return ranked;
  Shape repeats;
  for (size_t axis = 0; axis < shape->size(); ++axis)
    repeats.push_back(ranked.shape[axis] == 1 ? (*shape)[axis] : 1);
  return to.op("tile", {{"x", ranked}, {"reps", int_vector(repeats)}}, x.dtype, *shape);
}

Var lower_tile(Lowerer& to) {
  const Var x = to.in(0);
  if (x.shape.empty()) return x;
  return to.op("tile", {{"x", x}, {"reps", to.in(1)}}, x.dtype, Shape(x.rank(), kUnknownSize));
}

Var lower_constant_of_shape(Lowerer& to) {
  const Tensor value = to.node().get("value", zeros(DType::Float32, {1}));
  const Var sizes = to.in(0);
  return to.fill(sizes, to.constant(cast(value, program_type(value.dtype())).reshaped({})),
                 shape_from(sizes));
}

Var lower_range(Lowerer& to) {
  const Var start = to.reshape(to.in(0), {});
  return to.op(
      "range_1d",
      {{"start", start}, {"end", to.reshape(to.in(1), {})}, {"step", to.reshape(to.in(2), {})}},
      start.dtype, {kUnknownSize});
}

Var lower_pad(Lowerer& to) {
  Var x = to.in(0);
  const Shape pads = to.integers("pads", 1).value_or(Shape{});
  const Shape axes = to.integers("axes", 3).value_or(axes_between(0, x.rank()));
  if (pads.size() != 2 * axes.size()) fail("has {} pads for {} axes", pads.size(), axes.size());
  const auto mode = to.node().get<std::string>("mode", "constant");
  if (mode != "constant" && mode != "reflect" && mode != "edge" && mode != "wrap")
    fail("the mode \"{}\" is not supported", mode);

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
      x = pad_by_joining(to, x,
                         to.has(2) ? to.reshape(to.in(2), {}) : to.scalar(x.dtype, *fixed_value),
                         axis, before, after);
    else
      x = to.gather(x, to.constant(int_vector(padded_places(mode, x.shape[axis], before, after))),
                    axis);
  }
  return x;
}

}  // namespace snugfit::coreml
