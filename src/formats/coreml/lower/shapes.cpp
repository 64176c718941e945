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

/// Whether a Reshape may have a 0 that stands for a size of its input.
bool copies_sizes(const Lowerer& to) {
  return to.node().integer("allowzero", 0) == 0 && may_hold_zero(to, to.node().input(1));
}

/// Whether the node's result can be reached by a reshape to constant sizes.
bool has_plain_result(const Lowerer& to, int64_t most_unknown) {
  const std::optional<Shape> from = to.graph.type_of(to.node().input(0)).sizes();
  const std::optional<Shape> shape = to.graph.type_of(to.node().output()).sizes();
  const bool is_from_high_rank = from && from->size() > kHighestRank;
  if (shape && (shape->size() > kHighestRank ||
                unknown_sizes(*shape) <= (is_from_high_rank ? 1 : most_unknown)))
    return true;
  // Sizes that are given in full do not depend on the shape in which the program holds the input.
  if (is_from_high_rank && (!to.node().is("Reshape") || copies_sizes(to)))
    fail("ranks above {} can be folded only if at most one size is flexible", kHighestRank);
  return false;
}

/// The length of a vector of sizes, as a shape of which nothing more is known.
Shape shape_from(const Var& sizes) {
  if (sizes.rank() != 1 || sizes.shape[0] == kUnknownSize || sizes.shape[0] > kHighestRank)
    fail("the rank of its result is not known, or is above {}", kHighestRank);
  return Shape(sizes.shape[0], kUnknownSize);
}

/// A Reshape's sizes, with each 0 replaced by the size that it copies. MIL counts axes from the
/// right for that, and coremltools takes a 0 as it stands where the input is flexible.
Var without_zeros(Lowerer& to, const Var& x, const Var& sizes) {
  const int rank = static_cast<int>(sizes.shape[0]);
  if (const Tensor* fixed = to.fixed(1)) {
    std::vector<Var> parts;
    for (int axis = 0; const int64_t size : to_integers(*fixed)) {
      parts.push_back(size == 0 ? to.sizes_of(x, axis, axis + 1) : to.constant(int_vector({size})));
      ++axis;
    }
    return to.concat(parts, 0);
  }
  const int shared = std::min(rank, x.rank());
  const Var copied =
      to.concat({to.sizes_of(x, 0, shared), to.constant(int_vector(Shape(rank - shared, 1)))}, 0);
  return to.select(to.compare("equal", sizes, to.scalar(DType::Int32, 0)), copied, sizes);
}

/// MIL's own op for moving blocks between space and depth. Unlike a transpose, it needs no sizes.
Var move_blocks(Lowerer& to, std::string_view type, const std::string& parameter) {
  const Var x = to.in(0);
  if (!is_float(x.dtype) || x.rank() != 4)
    fail("with flexible sizes, Core ML has it only for floats of rank 4");
  return to.op(type, {{"x", x}, {parameter, int_scalar(to.node().integer("blocksize", 1))}},
               x.dtype, Shape(4, kUnknownSize));
}

}  // namespace

Var lower_identity(Lowerer& to) { return to.in(0); }

Var lower_reshape(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 1)) return view_as_result(to, x);
  Var sizes = to.in(1);
  const Shape shape = shape_from(sizes);
  // With allowzero, a 0 is a size, which MIL's reshape cannot be told.
  if (to.node().integer("allowzero", 0) != 0 && std::ranges::count(x.shape, 0) > 0)
    return to.fill(to.binary("maximum", sizes, 0), to.scalar(x.dtype, 0), shape);
  if (copies_sizes(to)) sizes = without_zeros(to, x, sizes);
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
  const std::optional<Shape> axes = to.integers(1, "axes");
  if (!axes) fail("without axes, it needs sizes that are fixed");
  return to.squeeze(x, *axes);
}

Var lower_unsqueeze(Lowerer& to) {
  const Var x = to.in(0);
  if (has_plain_result(to, 0)) return view_as_result(to, x);
  return to.expand_dims(x, to.integers(1, "axes").value_or(Shape{}));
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
  const bool blocks_come_first = to.view().choice("mode", {"DCR", "CRD"}) == "DCR";
  if (unknown_sizes(from) > 0)
    return blocks_come_first ? move_blocks(to, "depth_to_space", "block_size")
                             : move_blocks(to, "pixel_shuffle", "upscale_factor");
  const int64_t depth = to.result_shape().at(1);
  if (blocks_come_first)
    return view_as_result(to,
                          to.rearrange(x, {from.at(0), block, block, depth, from.at(2), from.at(3)},
                                       {0, 3, 4, 1, 5, 2}));
  return view_as_result(to,
                        to.rearrange(x, {from.at(0), depth, block, block, from.at(2), from.at(3)},
                                     {0, 1, 4, 2, 5, 3}));
}

Var lower_space_to_depth(Lowerer& to) {
  const Var x = to.in(0);
  if (unknown_sizes(x.shape) > 0) return move_blocks(to, "space_to_depth", "block_size");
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
  const Shape sizes = fixed_split_sizes(to.view()).value();
  std::vector<Var> parts(count, x);
  for (int64_t i = 0; i < count; ++i) parts[i].shape[axis] = sizes[i];
  parts = to.op("split", {{"x", x}, {"axis", int_scalar(axis)}, {"split_sizes", int_vector(sizes)}},
                parts);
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
  return to.fill(sizes, to.constant(program_constant(value).reshaped({})), shape_from(sizes));
}

Var lower_range(Lowerer& to) {
  const Var start = to.reshape(to.in(0), {});
  return to.op(
      "range_1d",
      {{"start", start}, {"end", to.reshape(to.in(1), {})}, {"step", to.reshape(to.in(2), {})}},
      start.dtype, {kUnknownSize});
}

}  // namespace snugfit::coreml
