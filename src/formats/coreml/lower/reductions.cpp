#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// Before opset 13, Softmax and LogSoftmax span every axis from theirs on.
Shape softmax_axes(Lowerer& to) {
  const int rank = to.in(0).rank();
  const bool spans = to.graph.opset() < 13;
  const int axis = axis_within(to.node().integer("axis", spans ? 1 : -1), rank);
  return axes_between(axis, spans ? rank : axis + 1);
}

Var log_softmax(Lowerer& to, const Var& x, const Shape& axes) {
  // With the largest value taken off first, the last subtraction loses no digits.
  const Var shifted = to.binary("sub", x, to.reduce("reduce_max", x, axes, true));
  return to.binary("sub", shifted, to.reduce("reduce_log_sum_exp", shifted, axes, true));
}

}  // namespace

Var lower_reduce(Lowerer& to) {
  const Var x = to.as_number(to.in(0));
  if (to.mil_op() != "reduce_max" && to.mil_op() != "reduce_min") to.refuse_wrapping();
  Shape axes = to.integers("axes", 1).value_or(Shape{});
  if (axes.empty() && to.node().integer("noop_with_empty_axes", 0) == 0)
    axes = axes_between(0, x.rank());
  if (axes.empty()) return to.reduce(to.mil_op(), to.expand_dims(x, {0}), {0}, false);
  return to.reduce(to.mil_op(), x, axes, to.node().integer("keepdims", 1) != 0);
}

Var lower_global_pool(Lowerer& to) {
  const Var x = to.in(0);
  return x.rank() <= 2 ? x : to.reduce(to.mil_op(), x, axes_between(2, x.rank()), true);
}

Var lower_arg_extreme(Lowerer& to) {
  const Var x = to.in(0);
  const int axis = axis_within(to.node().integer("axis", 0), x.rank());
  const bool keeps_axis = to.node().integer("keepdims", 1) != 0;
  const bool last = to.node().integer("select_last_index", 0) != 0;
  Shape shape = x.shape;
  shape[axis] = 1;
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  const Var place = to.op(to.mil_op(),
                          {{"x", last ? to.reverse(x, axis) : x},
                           {"axis", int_scalar(axis)},
                           {"keep_dims", bool_scalar(keeps_axis)},
                           {"output_dtype", std::string("int32")}},
                          DType::Int32, shape);
  return last ? to.binary("sub", to.binary("sub", to.size_of(x, axis), 1), place) : place;
}

Var lower_top_k(Lowerer& to) {
  const Var x = to.in(0);
  const int axis = axis_within(to.node().integer("axis", -1), x.rank());
  Shape shape = x.shape;
  shape[axis] = to.has(1) ? to_integers(to.require_fixed(1, "k")).at(0) : to.node().integer("k", 1);
  const std::vector<Var> results =
      to.op("topk",
            {{"x", x},
             {"k", int_scalar(shape[axis])},
             {"axis", int_scalar(axis)},
             {"ascending", bool_scalar(to.node().integer("largest", 1) == 0)},
             {"sort", bool_scalar(true)},
             {"return_indices", bool_scalar(true)},
             {"output_indices_dtype", std::string("int32")}},
            {Var{{}, x.dtype, shape}, Var{{}, DType::Int32, shape}});
  to.define(to.node().output(1), results[1]);
  return results[0];
}

Var lower_cum_sum(Lowerer& to) {
  to.refuse_wrapping();
  const Var x = to.in(0);
  const int axis = axis_within(to_integers(to.require_fixed(1, "axis")).at(0), x.rank());
  return to.unary("cumsum", x,
                  {{"axis", int_scalar(axis)},
                   {"exclusive", bool_scalar(to.node().integer("exclusive", 0) != 0)},
                   {"reverse", bool_scalar(to.node().integer("reverse", 0) != 0)}});
}

Var lower_softmax(Lowerer& to) {
  const Shape axes = softmax_axes(to);
  if (axes.size() > 1) return to.unary("exp", log_softmax(to, to.in(0), axes));
  return to.unary("softmax", to.in(0), {{"axis", int_scalar(axes[0])}});
}

Var lower_log_softmax(Lowerer& to) { return log_softmax(to, to.in(0), softmax_axes(to)); }

}  // namespace snugfit::coreml
