#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// On the Neural Engine, MIL's op overflows unless the largest value is taken off first.
Var log_sum_exp(Lowerer& to, const Var& x, const Shape& axes, bool keep_axes) {
  // Taking off an infinity would give NaN.
  const double largest = largest_finite(x.dtype);
  const Var peak = to.clip(to.reduce("reduce_max", x, axes, true), -largest, largest);
  const Var rest = to.reduce("reduce_log_sum_exp", to.binary("sub", x, peak), axes, true);
  const Var sum = to.binary("add", rest, peak);
  return keep_axes ? sum : to.squeeze(sum, axes);
}

Var reduce(Lowerer& to, const Var& x, const Shape& axes, bool keep_axes) {
  if (to.mil_op() != "reduce_log_sum_exp") return to.reduce(to.mil_op(), x, axes, keep_axes);
  return log_sum_exp(to, is_float(x.dtype) ? x : to.cast(x, DType::Float32), axes, keep_axes);
}

}  // namespace

Var lower_reduce(Lowerer& to) {
  const Var x = to.as_number(to.in(0));
  if (to.mil_op() != "reduce_max" && to.mil_op() != "reduce_min") to.refuse_wrapping();
  Shape axes = to.integers(1, "axes").value_or(Shape{});
  if (axes.empty() && to.node().integer("noop_with_empty_axes", 0) == 0)
    axes = axes_between(0, x.rank());
  if (axes.empty()) return reduce(to, to.expand_dims(x, {0}), {0}, false);
  return reduce(to, x, axes, to.node().integer("keepdims", 1) != 0);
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
  shape[axis] = to_integers(to.view().require_constant(1, "k")).at(0);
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
  const int axis = axis_within(to_integers(to.view().require_constant(1, "axis")).at(0), x.rank());
  return to.unary("cumsum", x,
                  {{"axis", int_scalar(axis)},
                   {"exclusive", bool_scalar(to.node().integer("exclusive", 0) != 0)},
                   {"reverse", bool_scalar(to.node().integer("reverse", 0) != 0)}});
}

Var lower_softmax(Lowerer& to) {
  const Var x = to.in(0);
  return to.unary("softmax", x,
                  {{"axis", int_scalar(axis_within(to.node().integer("axis", -1), x.rank()))}});
}

Var lower_log_softmax(Lowerer& to) {
  const Var x = to.in(0);
  const Shape axes{to.node().integer("axis", -1)};
  // With the largest value taken off first, the last subtraction loses no digits.
  const Var shifted = to.binary("sub", x, to.reduce("reduce_max", x, axes, true));
  return to.binary("sub", shifted, to.reduce("reduce_log_sum_exp", shifted, axes, true));
}

}  // namespace snugfit::coreml
