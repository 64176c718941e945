#include <algorithm>

#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

/// The parameter, or a constant of that value with the sizes of x from `first` to `end`.
std::string or_filled(Lifter& to, std::string_view key, float value, const std::string& x,
                      int64_t first, int64_t end) {
  return to.has(key) ? to.in(key)
                     : to.add("Expand", {to.number(value), to.sizes_of(x, first, end)});
}

Attributes epsilon(const Lifter& to) { return {{"epsilon", to.real("epsilon", 1e-5F)}}; }

}  // namespace

std::string lift_reduce(Lifter& to) {
  return to.add_with_axes(
      to.onnx_op(), to.in("x"), to.list("axes", axes_between(0, to.var("x").rank())),
      {{"keepdims", to.integer("keep_dims", 0)}, {"noop_with_empty_axes", int64_t{1}}});
}

std::string lift_arg_extreme(Lifter& to) {
  return to.cast(to.add(to.onnx_op(), {to.in("x")},
                        {{"axis", to.axis_of("x", -1)}, {"keepdims", to.integer("keep_dims", 0)}}),
                 to.result().dtype);
}

std::string lift_top_k(Lifter& to) {
  const std::string count = to.has("k") ? to.unsqueeze(to.in_int64("k"), {0}) : to.integers({1});
  const std::vector<std::string> found =
      to.add_several("TopK", {to.in("x"), count}, 2,
                     {{"axis", to.axis_of("x", -1)}, {"largest", 1 - to.integer("ascending", 0)}});
  if (to.op().outputs.size() > 1) to.define(1, found[1], /*converts=*/true);
  return found[0];
}

std::string lift_argsort(Lifter& to) {
  const std::string x = to.in("x");
  const int64_t axis = to.axis_of("x", -1);
  const std::vector<std::string> found =
      to.add_several("TopK", {x, to.sizes_of(x, axis, axis + 1)}, 2,
                     {{"axis", axis}, {"largest", 1 - to.integer("ascending", 0)}});
  return to.cast(found[1], to.result().dtype);
}

std::string lift_cumsum(Lifter& to) {
  return to.add("CumSum", {to.in("x"), to.index(to.axis_of("x", 0))},
                {{"exclusive", to.integer("exclusive", 0)}, {"reverse", to.integer("reverse", 0)}});
}

std::string lift_softmax(Lifter& to) {
  return to.add("Softmax", {to.in("x")}, {{"axis", to.axis_of("x", -1)}});
}

std::string lift_layer_norm(Lifter& to) {
  const int rank = to.var("x").rank();
  Shape axes = to.list("axes", axes_between(0, rank));
  for (int64_t& axis : axes) axis = axis_within(axis, rank);
  // ONNX normalizes the last axes, so any others are moved there and back.
  Shape order = axes_between(0, rank);
  const auto moved = std::ranges::stable_partition(
      order, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  const bool in_place = std::ranges::is_sorted(order);
  const std::string x = in_place ? to.in("x") : to.transpose(to.in("x"), order);
  Attributes attributes = epsilon(to);
  attributes["axis"] = -std::ssize(moved);
  std::vector<std::string> inputs{x, or_filled(to, "gamma", 1, x, rank - std::ssize(moved), rank)};
  if (to.has("beta")) inputs.push_back(to.in("beta"));
  std::string y = to.add("LayerNormalization", inputs, attributes);
  if (in_place) return y;
  Shape back(rank);
  for (int axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  return to.transpose(y, back);
}

std::string lift_batch_norm(Lifter& to) {
  const std::string x = to.in("x");
  return to.add("BatchNormalization",
                {x, or_filled(to, "gamma", 1, x, 1, 2), or_filled(to, "beta", 0, x, 1, 2),
                 to.in("mean"), to.in("variance")},
                epsilon(to));
}

std::string lift_instance_norm(Lifter& to) {
  const std::string x = to.in("x");
  return to.add("InstanceNormalization",
                {x, or_filled(to, "gamma", 1, x, 1, 2), or_filled(to, "beta", 0, x, 1, 2)},
                epsilon(to));
}

std::string lift_l2_norm(Lifter& to) {
  const std::string x = to.in("x");
  const std::string squares = to.add_with_axes("ReduceSumSquare", x, {-3, -2, -1});
  return to.add(
      "Div", {x, to.add("Sqrt", {to.add("Add", {squares, to.number(to.real("epsilon", 1e-6F))})})});
}

}  // namespace snugfit::coreml
