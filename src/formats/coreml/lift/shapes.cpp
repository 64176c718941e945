#include <algorithm>

#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

std::vector<std::string> joined_values(Lifter& to, const Shape& new_axes) {
  std::vector<std::string> values;
  for (const Var& value : to.all("values"))
    values.push_back(to.unsqueeze(to.working(value), new_axes));
  return values;
}

}  // namespace

std::string lift_reshape(Lifter& to) {
  const Var& x = to.var("x");
  if (unknown_sizes(x.shape) + unknown_sizes(to.result().shape) == 0)
    return to.reshape(to.in("x"), to.integers(to.result().shape));
  // A 0 copies a size. MIL counts axes from the right for that, and ONNX from the left.
  const int rank = to.result().rank();
  std::string sizes = to.in_int64("shape");
  const Tensor* known = to.graph().constant(sizes);
  if (rank != x.rank() && (known == nullptr || std::ranges::count(to_integers(*known), 0) > 0)) {
    const std::string copied =
        to.concat({to.integers(Shape(std::max(0, rank - x.rank()), 1)),
                   to.sizes_of(x.name, std::max(0, x.rank() - rank), x.rank())},
                  0);
    sizes = to.add("Where", {to.add("Equal", {sizes, to.index(0)}), copied, sizes});
  }
  return to.add("Reshape", {to.in("x"), sizes});
}

std::string lift_reshape_like(Lifter& to) {
  const auto number = [&](std::string_view key, size_t i) {
    const Tensor* tensor = to.graph().constant(to.all(key).at(i).name);
    if (tensor == nullptr) fail("its \"{}\" are not constants", key);
    return to_integers(*tensor).at(0);
  };
  std::vector<std::string> sizes;
  for (const Var& other : to.all("ref_tensors")) {
    const size_t i = sizes.size();
    sizes.push_back(to.sizes_of(other.name, number("begins", i),
                                number("end_masks", i) != 0 ? other.rank() : number("ends", i)));
  }
  return to.reshape(to.in("x"), to.concat(sizes, 0));
}

std::string lift_expand_dims(Lifter& to) { return to.unsqueeze(to.in("x"), to.list("axes")); }

std::string lift_squeeze(Lifter& to) {
  // Only the axes that are known to be of size 1 go.
  const Var& x = to.var("x");
  Shape axes = to.list("axes", axes_between(0, x.rank()));
  if (x.rank() - to.result().rank() != std::ssize(axes))
    std::erase_if(axes, [&](int64_t axis) { return x.shape[axis_within(axis, x.rank())] != 1; });
  return axes.empty() ? to.in("x") : to.add_with_axes("Squeeze", to.in("x"), axes);
}

std::string lift_flatten(Lifter& to) {
  return to.add("Flatten", {to.in("x")}, {{"axis", to.integer("axis", 1)}});
}

std::string lift_transpose(Lifter& to) {
  Shape order = to.list("perm");
  for (int64_t& axis : order) axis = axis_within(axis, to.var("x").rank());
  if (!std::ranges::is_permutation(order, axes_between(0, to.var("x").rank())))
    fail("its perm is no order of its axes");
  return to.transpose(to.in("x"), order);
}

std::string lift_concat(Lifter& to) {
  const int rank = to.result().rank();
  const int axis = axis_within(to.integer("axis"), rank);
  if (to.var("values").shape.empty()) return to.concat(joined_values(to, {0}), 0);
  if (to.integer("interleave", 0) == 0) return to.concat(joined_values(to, {}), axis);
  const std::string& first = to.var("values").name;
  return to.add("Reshape", {to.concat(joined_values(to, {axis + 1}), axis + 1),
                            to.concat({to.sizes_of(first, 0, axis), to.integers({-1}),
                                       to.sizes_of(first, axis + 1, rank)},
                                      0)});
}

std::string lift_stack(Lifter& to) {
  const int axis = axis_within(to.integer("axis"), to.result().rank());
  return to.concat(joined_values(to, {axis}), axis);
}

std::string lift_split(Lifter& to) {
  const size_t count = to.op().outputs.size();
  std::vector<std::string> inputs{to.in("x")};
  Attributes attributes{{"axis", to.axis_of("x")}};
  if (to.has("split_sizes"))
    inputs.push_back(to.in_int64("split_sizes"));
  else
    attributes["num_outputs"] = static_cast<int64_t>(count);
  const std::vector<std::string> parts = to.add_several("Split", inputs, count, attributes);
  for (size_t i = 0; i < count; ++i) to.define(i, parts[i]);
  return {};
}

std::string lift_tile(Lifter& to) { return to.add("Tile", {to.in("x"), to.in_int64("reps")}); }

std::string lift_pad(Lifter& to) {
  // MIL has a pair for each of the last axes; ONNX has all the fronts and then all the backs.
  const int rank = to.var("x").rank();
  const int64_t count = to.var("pad").shape.at(0) / 2;
  if (count < 0 || count > rank) fail("its pads do not suit its input");
  Shape pads(2 * static_cast<size_t>(rank));
  std::string amounts;
  if (to.graph().constant(to.var("pad").name) != nullptr) {
    const Shape pairs = to.list("pad");
    for (int64_t i = 0; i < 2 * count; ++i) pads[i % 2 * rank + rank - count + i / 2] = pairs.at(i);
    amounts = to.integers(pads);
  } else {
    const std::string pairs = to.in_int64("pad");
    const std::string none = to.integers(Shape(rank - count));
    amounts = to.concat(
        {none, to.slice(pairs, 0, 0, 2 * count, 2), none, to.slice(pairs, 0, 1, 2 * count, 2)}, 0);
  }
  const std::string mode = to.text("mode", "constant");
  return to.add(
      "Pad", {to.in("x"), amounts, to.has("constant_val") ? to.in("constant_val") : to.number(0)},
      {{"mode", mode == "replicate" ? "edge" : mode}});
}

std::string lift_reverse(Lifter& to) {
  std::string x = to.in("x");
  for (const int64_t axis : to.list("axes", axes_between(0, to.var("x").rank())))
    x = to.slice(x, axis, -1, INT64_MIN, -1);
  return x;
}

std::string lift_shape(Lifter& to) {
  return to.cast(to.add("Shape", {to.var("x").name}), to.result().dtype);
}

std::string lift_fill(Lifter& to) {
  const std::string sizes =
      to.has("shape") ? to.in_int64("shape") : to.add("Shape", {to.var("ref_tensor").name});
  return to.add("Expand", {to.has("value") ? to.in("value") : to.number(0), sizes});
}

std::string lift_range(Lifter& to) {
  return to.add("Range", {to.in("start"), to.in("end"), to.in("step")});
}

std::string lift_blocks(Lifter& to) {
  const bool shuffles = to.op().type == "pixel_shuffle";
  Attributes attributes{{"blocksize", to.integer(shuffles ? "upscale_factor" : "block_size")}};
  if (shuffles) attributes["mode"] = std::string("CRD");
  return to.add(to.onnx_op(), {to.in("x")}, attributes);
}

std::string lift_pixel_unshuffle(Lifter& to) {
  // SpaceToDepth puts the places within a block before the channels, and MIL after them.
  const int64_t block = to.integer("downscale_factor");
  const std::string deep = to.add("SpaceToDepth", {to.in("x")}, {{"blocksize", block}});
  const std::string apart =
      to.add("Reshape",
             {deep, to.concat({to.integers({0, block * block, -1}), to.sizes_of(deep, 2, 4)}, 0)});
  return to.reshape(to.transpose(apart, {0, 2, 1, 3, 4}), to.add("Shape", {deep}));
}

}  // namespace snugfit::coreml
