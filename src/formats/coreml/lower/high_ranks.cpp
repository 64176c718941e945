/// Core ML stops at rank 5. A value of a higher rank is held with its elements in order but in
/// another shape, and if several of its sizes are flexible the program computes those as a vector.
#include <algorithm>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

bool is_high(const std::optional<Shape>& shape) { return shape && shape->size() > kHighestRank; }

/// Of the sizes from `first` up to `end`, as a vector of one.
Var product(Lowerer& to, const Var& sizes, int64_t first, int64_t end) {
  if (first == end) return to.constant(int_vector({1}));
  const Var last = to.slice(sizes, {{0, end - 1, end}});
  return end - first == 1 ? last : to.binary("mul", product(to, sizes, first, end - 1), last);
}

Var picked_sizes(Lowerer& to, const Var& sizes, const Shape& axes) {
  return to.gather(sizes, to.constant(int_vector(axes)), 0);
}

/// Replaces a -1 by the size that makes room for all the elements of x.
Var with_rest(Lowerer& to, const Var& sizes, const Var& x) {
  const Var others = to.unary("abs", product(to, sizes, 0, sizes.shape[0]));
  const Var rest = to.binary("floor_div", product(to, to.sizes_of(x), 0, x.rank()), others);
  return to.select(to.compare("less", sizes, to.scalar(DType::Int32, 0)), rest, sizes);
}

Var input_sizes(Lowerer& to) {
  const std::optional<Shape> shape = to.view().sizes(0);
  if (!is_high(shape)) return to.sizes_of(to.in(0));
  if (unknown_sizes(*shape) <= 1) return with_rest(to, to.constant(int_vector(*shape)), to.in(0));
  const auto found = to.high_rank_sizes.find(to.node().input(0));
  if (found == to.high_rank_sizes.end())
    fail("the sizes of its input, which is above rank {}, are not known", kHighestRank);
  return found->second;
}

/// Puts one axis at a time where it belongs, which takes rank 4.
Var transposed(Lowerer& to, Var x, Var sizes, const Shape& order) {
  const int64_t rank = std::ssize(order);
  Shape now = axes_between(0, rank);
  if (!std::ranges::is_permutation(order, now) || sizes.shape[0] != rank)
    fail("its perm is no order of its axes");
  for (int64_t place = 0; place < rank; ++place) {
    const int64_t from = std::ranges::find(now, order[place]) - now.begin();
    if (from == place) continue;
    const Var grouped =
        to.concat({product(to, sizes, 0, place), product(to, sizes, place, from),
                   product(to, sizes, from, from + 1), product(to, sizes, from + 1, rank)},
                  0);
    x = to.transpose(to.reshape(x, grouped, Shape(4, kUnknownSize)), {0, 2, 1, 3});
    Shape step = axes_between(0, rank);
    for (Shape* axes : {&step, &now})
      std::rotate(axes->begin() + place, axes->begin() + from, axes->begin() + from + 1);
    sizes = picked_sizes(to, sizes, step);
  }
  return x;
}

/// Those of the result of an op that leaves the elements in order.
Var reshaped_sizes(Lowerer& to, const Var& sizes) {
  const Node& node = to.node();
  const int rank = static_cast<int>(sizes.shape[0]);
  const Var one = to.constant(int_vector({1}));
  if (node.is("Identity")) return sizes;
  if (node.is("Flatten")) {
    const int64_t given = node.integer("axis", 1);
    const int axis = axis_within(given < 0 ? given + rank : given, rank + 1);
    return to.concat({product(to, sizes, 0, axis), product(to, sizes, axis, rank)}, 0);
  }
  const int result_rank = static_cast<int>(to.result_shape().size());
  if (node.is("Reshape")) {
    Var wanted = to.reshape(to.in(1), {result_rank});
    Shape copied = axes_between(0, result_rank);
    for (int64_t& axis : copied) axis = std::min<int64_t>(axis, rank - 1);
    if (!to.view().flag("allowzero"))
      wanted = to.select(to.compare("equal", wanted, to.scalar(DType::Int32, 0)),
                         picked_sizes(to, sizes, copied), wanted);
    return with_rest(to, wanted, to.in(0));
  }
  Shape named = to_integers(to.view().require_constant(1, "axes"));
  for (int64_t& axis : named) axis = axis_within(axis, std::max(rank, result_rank));
  std::ranges::sort(named);
  Shape sources = axes_between(0, rank);
  if (node.is("Squeeze"))
    std::erase_if(sources, [&](int64_t axis) { return std::ranges::count(named, axis) > 0; });
  else
    for (const int64_t axis : named)
      sources.insert(sources.begin() + std::min<int64_t>(axis, std::ssize(sources)), rank);
  return picked_sizes(to, to.concat({sizes, one}, 0), sources);
}

}  // namespace

bool moves_flexible_high_rank(const NodeView& site) {
  const std::optional<Shape> from = site.sizes(0);
  const std::optional<Shape> to = site.output_type().sizes();
  if (site.node.is("Shape")) return is_high(from);
  return takes_any_rank(site.node) && from && to && (is_high(from) || is_high(to)) &&
         (unknown_sizes(*to) > 1 || (site.node.is("Transpose") && unknown_sizes(*from) > 1));
}

Var lower_flexible_high_rank(Lowerer& to) {
  const Node& node = to.node();
  const Var sizes = input_sizes(to);
  if (node.is("Shape"))
    return to.slice(sizes, {{0, node.integer("start", 0), node.integer("end", sizes.shape[0])}});
  if (node.is("Transpose")) {
    Shape order = axes_between(0, sizes.shape[0]);
    std::ranges::reverse(order);
    order = node.get("perm", order);
    const Var y = transposed(to, to.in(0), sizes, order);
    to.high_rank_sizes[node.output()] = picked_sizes(to, sizes, order);
    return y;
  }
  const Var result = reshaped_sizes(to, sizes);
  const Shape shape = to.result_shape();
  if (!is_high(shape)) return to.reshape(to.in(0), result, Shape(shape.size(), kUnknownSize));
  to.high_rank_sizes[node.output()] = result;
  return to.in(0);
}

}  // namespace snugfit::coreml
