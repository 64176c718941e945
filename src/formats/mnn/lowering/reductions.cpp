#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// Reduces over a node's axes, be they fixed or given at run time.
class Reducer {
 public:
  explicit Reducer(const Site& site) : site_(site) {
    std::optional<Shape> axes = site.integers(1);
    if (!axes && (!site.has(1) || site.known_size(1, 0) == 0)) axes.emplace();
    if (!axes && site.known_size(1, 0) < 0) fail("the number of its axes is unknown");
    if (!axes) given_axes_ = site.in(1);
    for (const int64_t axis : axes.value_or(Shape())) axes_.push_back(site.axis(axis));
    does_nothing_ = axes && axes->empty() && site.flag("noop_with_empty_axes");
    const Shape sizes = site.sizes(0).value_or(Shape());
    is_empty_ = std::ranges::count(sizes, 0) > 0;
    may_be_empty_ = !site.type(0).static_shape();
    if (axes && axes_.empty())
      for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) axes_.push_back(axis);
  }

  Value operator()(Reduction operation, Value x, bool keep_dims) const {
    if (does_nothing_) return x;
    if (!is_empty_) return apply(operation, x, keep_dims);
    return fill(shape_of(apply(Reduction::Sum, x, keep_dims)),
                site_.builder.scalar(of_nothing(operation), x.is_float));
  }

 private:
  Value apply(Reduction operation, Value x, bool keep_dims) const {
    const bool is_integer_mean = operation == Reduction::Mean && !x.is_float;
    if (may_be_empty_ && !axes_.empty() && !is_integer_mean)
      return axis_by_axis(operation, x, keep_dims);
    if (!given_axes_) return reduce(operation, x, axes_, keep_dims);
    Table parameters;
    parameters.byte(reduction_field::Operation, fmt::underlying(operation))
        .flag(reduction_field::KeepDims, keep_dims);
    return site_.builder.add(op::kReduction, {x, given_axes_}, x.is_float, std::move(parameters));
  }

  /// After one call with an empty tensor, MNN's reduction over several axes never changes again.
  Value axis_by_axis(Reduction operation, Value x, bool keep_dims) const {
    for (const int64_t axis : axes_)
      x = site_.known_size(0, axis) > 0 ? reduce(operation, x, {axis}, true)
                                        : reduce_or(operation, x, axis, of_nothing(operation));
    return keep_dims ? x : squeeze(x, axes_);
  }

  double of_nothing(Reduction operation) const {
    const bool is_bool = site_.type(0).dtype == DType::Bool;
    if (operation == Reduction::Max) return is_bool ? 0 : -HUGE_VAL;
    if (operation == Reduction::Min) return is_bool ? 1 : HUGE_VAL;
    return operation == Reduction::Prod ? 1 : 0;
  }

  const Site& site_;
  Shape axes_;
  Value given_axes_;
  bool does_nothing_ = false;
  bool is_empty_ = false;
  bool may_be_empty_ = false;
};

Value index_of_extreme(OpKind kind, Value x, int64_t axis) {
  // MNN compares floats, in which large integers would tie.
  if (!x.is_float) {
    const Reduction extreme = kind == op::kArgMax ? Reduction::Max : Reduction::Min;
    const Value is_extreme = equals(x, reduce(extreme, x, {axis}, true));
    return index_of_extreme(op::kArgMax, as_float(is_extreme), axis);
  }
  return x.builder->add(kind, {x}, false, Table().integer(1, 1).integer(2, axis));
}

/// MNN turns a negative axis into a positive one once, which goes wrong if the rank then changes.
Value index_of_extreme_at_any_rank(OpKind kind, Value x, int64_t axis) {
  const Value before = sizes_of(x, 0, axis);
  const Value from_axis = sizes_of(x, axis, kToTheEnd);
  const Value rows = reshape_exactly(x, concat({product(before), from_axis}));
  return reshape_exactly(index_of_extreme(kind, rows, 1),
                         concat({before, slice(from_axis, 0, 1, kToTheEnd)}));
}

}  // namespace

void lower_reduce(const Site& site) {
  const Reducer reducer(site);
  const bool keeps = site.node.integer("keepdims", 1) != 0;
  const std::string kind = site.node.op.substr(std::string_view("Reduce").size());
  const Value x = site.in(0);
  const auto sum = [&](Value terms) { return reducer(Reduction::Sum, terms, keeps); };
  static const std::map<std::string, Reduction> plain{{"Max", Reduction::Max},
                                                      {"Mean", Reduction::Mean},
                                                      {"Min", Reduction::Min},
                                                      {"Prod", Reduction::Prod},
                                                      {"Sum", Reduction::Sum}};
  if (plain.contains(kind)) return site.out(reducer(plain.at(kind), x, keeps));
  if (kind == "L1") return site.out(sum(unary(Unary::Abs, x)));
  if (kind == "SumSquare") return site.out(sum(unary(Unary::Square, x)));
  if (!x.is_float) fail("only floats are supported");
  if (kind == "L2") return site.out(unary(Unary::Sqrt, sum(unary(Unary::Square, x))));
  if (kind == "LogSum") return site.out(unary(Unary::Log, sum(x)));
  // A finite shift keeps an infinite input from giving NaN.
  const double most = largest_finite(DType::Float32);
  const Value shift = clamp(reducer(Reduction::Max, x, true), -most, most);
  const Value rest = unary(Unary::Log, sum(unary(Unary::Exp, x - shift)));
  site.out(rest + reducer(Reduction::Max, x, keeps));
}

void lower_arg_extreme(const Site& site) {
  const OpKind kind = site.node.is("ArgMax") ? op::kArgMax : op::kArgMin;
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const bool last = site.flag("select_last_index");
  const Value x = last ? reversed(site.in(0), axis) : site.in(0);
  Value index =
      axis >= 0 ? index_of_extreme(kind, x, axis) : index_of_extreme_at_any_rank(kind, x, axis);
  if (last) index = site.size(0, axis) - 1 - index;
  site.out(site.node.integer("keepdims", 1) != 0 ? unsqueeze(index, {axis}) : index);
}

void lower_softmax(const Site& site) {
  int64_t axis = site.axis(site.node.integer("axis", -1));
  if (site.sizes(0)) axis -= site.rank(0);
  const Value x = site.in(0);
  if (site.node.is("Softmax"))
    return site.out(site.builder.add(op::kSoftmax, {x}, true, Table().integer(0, axis)));
  const Value shifted =
      x - (site.known_size(0, axis) <= 0 ? reduce_or(Reduction::Max, x, axis, -HUGE_VAL)
                                         : reduce(Reduction::Max, x, {axis}, true));
  site.out(shifted -
           unary(Unary::Log, reduce(Reduction::Sum, unary(Unary::Exp, shifted), {axis}, true)));
}

void lower_top_k(const Site& site) {
  int64_t axis = site.axis(site.node.integer("axis", -1));
  if (site.sizes(0)) axis -= site.rank(0);
  // MNN crashes if the axis is the last in one call and not in the next, so here it never is.
  const bool adds_axis = axis >= 0;
  const Value x = adds_axis ? unsqueeze(site.in(0), {-1}) : site.in(0);
  const Op op{op::kTopK, Table().flag(1, true).flag(2, site.node.integer("largest", 1) != 0)};
  const Values results =
      site.builder.add(op, {x, site.in(1), site.builder.integers({axis})}, {x.is_float, false});
  for (const size_t i : {0, 1}) site.out(adds_axis ? squeeze(results[i], {-1}) : results[i], i);
}

void lower_cum_sum(const Site& site) {
  const Value x = site.in(0);
  site.out(site.builder.add(op::kCumSum, {x, site.in(1)}, x.is_float,
                            Table().flag(0, site.flag("exclusive")).flag(1, site.flag("reverse"))));
}

}  // namespace snugfit::mnn
