#include <algorithm>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// MNN's indices do not count from the end. `sizes` is only called if some might.
Value indices_from_start(const Site& site, const std::function<Value()>& sizes) {
  const Value indices = site.in(1);
  if (site.is_never_negative(1)) return indices;
  const Value wrapped = indices + sizes();
  return select(indices < 0, wrapped, indices);
}

Value indices_along(const Site& site, int64_t axis) {
  const int64_t size = site.known_size(0, axis);
  if (const Tensor* fixed = site.constant(1); fixed != nullptr && size >= 0) {
    Shape indices = to_integers(*fixed);
    for (int64_t& index : indices) index += index < 0 ? size : 0;
    const Tensor wrapped = Tensor::of(DType::Int64, fixed->shape(), std::move(indices));
    return site.builder.literal(
        {DType::Int32, fixed->shape(), cast(wrapped, DType::Int32).bytes()});
  }
  return indices_from_start(site, [&] { return site.size(0, axis); });
}

/// For GatherND and ScatterND, whose indices have a coordinate for each of the first axes.
Value coordinates(const Site& site, int64_t first_axis) {
  return indices_from_start(site, [&] {
    const Value start = site.builder.integers({first_axis});
    const Value end = start + site.size(1, -1);
    return slice(shape_of(site.in(0)), start, end, {0});
  });
}

Table scattering(const Site& site) {
  static const std::map<std::string, int> operations{
      {"none", -1}, {"add", fmt::underlying(Binary::Add)}, {"mul", fmt::underlying(Binary::Mul)}};
  const std::string name = site.choice("reduction", {"none", "add", "mul"});

  if (name != "none" && !site.in(0).is_float) fail("MNN scatters with a reduction only on floats");
  return Table().integer(0, operations.at(name));
}

Value flattened(Value x) { return reshape_exactly(x, product(shape_of(x))); }

// On x86, MNN's own GatherND, GatherElements and scatters multiply indices by strides in floats,
// and miss in tensors of more than 2^24 elements. So we work out each place in the flattened
// tensor.

/// The axes of a tensor, split after those that coordinates address.
struct Addressed {
  Addressed(Value x, Value coordinates) {
    Builder& builder = *x.builder;
    const Value depth = sizes_of(coordinates, -1, kToTheEnd);
    leading = slice(shape_of(x), builder.integers({0}), depth, {0});
    trailing = slice(shape_of(x), depth, builder.integers({kToTheEnd}), {0});
    const Value axes = range(0, squeeze(depth));
    const Value later_sizes = select(axes > unsqueeze(axes, {1}), leading, 1);
    const Value strides = reduce(Reduction::Prod, later_sizes, {1}, false);
    rows = reduce(Reduction::Sum, exactly(Reduction::Prod, coordinates, strides), {-1}, false);
  }

  Value leading;
  Value trailing;
  Value rows;  ///< the places that the coordinates name, with the leading axes as one
};

/// The places that the indices of GatherElements or ScatterElements name.
Value element_places(Value x, Value indices, int64_t axis) {
  Builder& builder = *x.builder;
  const Value one = builder.integers({1});
  const Value before = sizes_of(x, 0, axis);
  const Value after = axis == -1 ? Value() : sizes_of(x, axis + 1, kToTheEnd);
  const Value outer = range(0, squeeze(product(before)));
  Value starts = exactly(Reduction::Prod, outer, product(sizes_of(x, axis, kToTheEnd)));
  Value offsets = indices;
  if (after) {
    starts = unsqueeze(starts, {1}) + range(0, squeeze(product(after)));
    offsets = exactly(Reduction::Prod, indices, product(after));
  }
  starts = reshape_exactly(starts, after ? concat({before, one, after}) : concat({before, one}));
  // The indices may cover only the start of the other axes.
  const Value ends = shape_of(indices);
  return offsets + builder.add(op::kStridedSlice, {starts, ends - ends, ends}, false,
                               Table().integer(slice_field::IsOnnx, 1));
}

/// Puts a run of updates at each of the places in the first input. `run_length` is a vector of one.
Value scattered(const Site& site, Value places, Value run_length) {
  Builder& builder = site.builder;
  const Value x = site.in(0);
  const Value one = builder.integers({1});
  // In a matrix of one column both strides are 1, so MNN adds the two coordinates. They are the
  // high and the low bits of the place, and a float holds each exactly.
  const Value column = unsqueeze(flattened(places), {1});
  const Value low = binary(Binary::BitAnd, column, 0xFFFF);
  const Value indices = concat({column - low, low}, 1);
  const Value updates =
      reshape_exactly(site.in(2), concat({product(shape_of(places)), one, run_length}));
  const Value shape = concat({product(shape_of(x)), one});
  const Value y = builder.add(op::kScatterNd, {indices, updates, shape, reshape_exactly(x, shape)},
                              x.is_float, scattering(site));
  return reshape_exactly(y, shape_of(x));
}

/// A Gather from a constant, as a look-up of rows that can be stored compressed.
Value looked_up(const Site& site, const ConstantView& table, Value indices, int64_t axis) {
  const auto look_up = [&](const ConstantView& matrix) {
    const Op op{.kind = op::kGather, .rows = site.weight(matrix, Role::Table, 0, 1)};
    return site.builder.add(op, {indices}, {true}).front();
  };
  if (table.rank() == 2 && axis == 0) return look_up(table);
  Shape order{axis};
  Shape row_shape;
  for (int other = 0; other < table.rank(); ++other) {
    if (other == axis) continue;
    order.push_back(other);
    row_shape.push_back(table.size(other));
  }
  const Value rows = look_up(table.as_matrix(order, table.size(static_cast<int>(axis))));
  const Value y =
      reshape_exactly(rows, concat({shape_of(indices), site.builder.integers(row_shape)}));
  if (axis == 0) return y;
  Shape result_order(site.rank(1) + row_shape.size());
  std::iota(result_order.begin(), result_order.end(), 0);
  const auto own_axes = result_order.begin() + site.rank(1);
  std::rotate(result_order.begin(), own_axes, own_axes + axis);
  return permute(y, result_order);
}

}  // namespace

void lower_gather(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value indices = indices_along(site, axis);
  if (const auto table = site.constant_view(0); table && (axis == 0 || site.sizes(1)))
    return site.out(looked_up(site, *table, indices, axis));
  site.out(gather(site.in(0), indices, axis));
}

void lower_gather_elements(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value x = site.in(0);
  const Value places = element_places(x, indices_along(site, axis), axis);
  site.out(gather(flattened(x), places, 0));
}

void lower_gather_nd(const Site& site) {
  const int64_t batch_axes = site.node.integer("batch_dims", 0);
  const Value x = site.in(0);
  const Value given = coordinates(site, batch_axes);
  Values parts;
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    const Value places = along(range(0, site.size(1, axis)), axis, site.rank(1));
    parts.push_back(
        broadcast(places, concat({sizes_of(given, 0, -1), site.builder.integers({1})})));
  }
  parts.push_back(given);
  const Addressed axes(x, concat(parts, -1));
  site.out(
      gather(reshape_exactly(x, concat({product(axes.leading), axes.trailing})), axes.rows, 0));
}

void lower_scatter_elements(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value x = site.in(0);
  const Value places = element_places(x, indices_along(site, axis), axis);
  site.out(scattered(site, places, site.builder.integers({1})));
}

void lower_scatter_nd(const Site& site) {
  const Value x = site.in(0);
  const Addressed axes(x, coordinates(site, 0));
  const Value run_length = product(axes.trailing);
  site.out(scattered(site, exactly(Reduction::Prod, axes.rows, run_length), run_length));
}

void lower_non_zero(const Site& site) {
  site.out(permute(site.builder.add(op::kNonZero, {differs(site.in(0), 0)}, false), {1, 0}));
}

}  // namespace snugfit::mnn
