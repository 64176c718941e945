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

struct TopK {
  struct Result {
    Var values;
    Var indices;
  };

  Result of(const Var& x, bool ascending) const {
    Shape shape = x.shape;
    shape[axis] = k;
    const std::vector<Var> results = to.op("topk",
                                           {{"x", x},
                                            {"k", int_scalar(k)},
                                            {"axis", int_scalar(axis)},
                                            {"ascending", bool_scalar(ascending)},
                                            {"sort", bool_scalar(true)},
                                            {"return_indices", bool_scalar(true)},
                                            {"output_indices_dtype", std::string("int32")}},
                                           {Var{{}, x.dtype, shape}, Var{{}, DType::Int32, shape}});
    return {results[0], results[1]};
  }

  Var pick(const Var& x, const Var& indices) const {
    return to.gather_along_axis(x, indices, axis);
  }

  /// Of equal values, ONNX takes the lowest index first, and MIL promises no order. So the indices
  /// come from sorting integer keys that have no ties.
  Var lowest_indices(const Var& x, const Var& values, bool ascending) const {
    constexpr int64_t kLargestK = 46340;  // whose square fits int32
    if (k > kLargestK) fail("indices are supported for a k of at most {}", kLargestK);
    // Values beyond the last one taken come first, and then its equals, each in order of index.
    const Var last = to.slice(values, {{axis, k - 1}});
    const Var size = to.size_of(x, axis);
    const Var places = to.expand_dims(to.count_up(size), axes_between(1, x.rank() - axis));
    const auto count = [&](std::string_view comparison) {
      return to.cast(to.compare(comparison, x, last), DType::Int32);
    };
    const Var tier = ascending ? to.binary("add", count("greater"), count("greater_equal"))
                               : to.binary("add", count("less"), count("less_equal"));
    Var chosen = of(to.binary("add", to.binary("mul", tier, size), places), true).indices;
    if (k == 1) return chosen;

    // They are sorted by value, and each run of equal values again by its places in `chosen`.
    const Var order = of(pick(x, chosen), ascending).indices;
    const Var previous =
        to.concat({to.slice(values, {{axis, 0, 1}}), to.slice(values, {{axis, 0, k - 1}})}, axis);
    const Var runs =
        to.unary("cumsum", to.cast(to.compare("not_equal", values, previous), DType::Int32),
                 {{"axis", int_scalar(axis)},
                  {"exclusive", bool_scalar(false)},
                  {"reverse", bool_scalar(false)}});
    const Var keys = to.binary("add", to.binary("mul", runs, static_cast<double>(k)), order);
    return pick(chosen, pick(order, of(keys, true).indices));
  }

  Lowerer& to;
  int axis;
  int64_t k;
};

}  // namespace

Var lower_reduce(Lowerer& to) {
  const Var x = to.as_number(to.in(0));
  if (to.mil_op() != "reduce_max" && to.mil_op() != "reduce_min") to.refuse_wrapping();
  Shape axes = to.integers("axes", 1).value_or(Shape{});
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
  const TopK top{
      to, axis_within(to.node().integer("axis", -1), x.rank()),
      to.has(1) ? to_integers(to.require_fixed(1, "k")).at(0) : to.node().integer("k", 1)};
  const bool ascending = to.node().integer("largest", 1) == 0;
  const Var values = top.of(x, ascending).values;
  const std::string& indices = to.node().output(1);
  if (to.index.is_output(indices) || !to.index.users(indices).empty())
    to.define(indices, top.lowest_indices(x, values, ascending));
  return values;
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
