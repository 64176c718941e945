#include <algorithm>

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
  const std::string name = site.text("reduction", "none");
  if (!operations.contains(name)) fail("MNN cannot scatter with the reduction \"{}\"", name);
  if (name != "none" && !site.in(0).is_float) fail("MNN scatters with a reduction only on floats");
  return Table().integer(0, operations.at(name));
}

/// [count, rank]
Value places_of_non_zeros(Value x) { return x.builder->add(op::kNonZero, {differs(x, 0)}, false); }

}  // namespace

Value spread_over_axes(Value values, Value axes, int64_t rank, double otherwise) {
  Builder& builder = *values.builder;
  const Value all = fill(builder.integers({rank}), builder.scalar(otherwise, values.is_float));
  return builder.add(op::kScatterElements,
                     {all, binary(Binary::Mod, axes, static_cast<double>(rank)), values},
                     values.is_float, Table().integer(0, -1));
}

void lower_gather(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value indices = indices_along(site, axis);
  if (const auto table = site.constant_view(0); table && table->rank() == 2 && axis == 0) {
    const Op look_up{.kind = op::kGather, .rows = site.weight(*table, Role::Table, 0, 1)};
    return site.out(site.builder.add(look_up, {indices}, {true}).front());
  }
  const Value x = site.in(0);
  if (axis >= 0) return site.out(gather(x, indices, axis));
  // With the rank unknown, this may be the first axis, which MNN will not count from the end.
  const Value from_start =
      site.builder.scalar(static_cast<double>(axis), false) + size_of(shape_of(x), 0);
  site.out(site.builder.add({op::kGather.type, 0}, {x, indices, from_start}, x.is_float));
}

void lower_gather_elements(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value x = site.in(0);
  site.out(site.builder.add(
      op::kGatherElements,
      {x, indices_along(site, axis), site.builder.scalar(static_cast<double>(axis), false)},
      x.is_float));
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
  site.out(site.builder.add(op::kGatherNd, {x, concat(parts, -1)}, x.is_float));
}

void lower_scatter_elements(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Value x = site.in(0);
  site.out(site.builder.add(op::kScatterElements,
                            {x, indices_along(site, axis), site.in(2),
                             site.builder.scalar(static_cast<double>(axis), false)},
                            x.is_float, scattering(site)));
}

void lower_scatter_nd(const Site& site) {
  Builder& builder = site.builder;
  const Value x = site.in(0);
  const Value indices = coordinates(site, 0);
  Value updates = site.in(2);
  // MNN takes one update to be what follows as many axes as an index has coordinates.
  if (const int64_t depth = site.known_size(1, -1); depth < 0 || depth != site.rank(1) - 1) {
    const Value count = site.builder.add(op::kSize, {indices}, false) / site.size(1, -1);
    const Value ones = fill(unsqueeze(site.size(1, -1) - 1, {0}), builder.scalar(1, false));
    updates =
        reshape_exactly(updates, concat({unsqueeze(count, {0}), ones, builder.integers({-1})}));
  }
  site.out(builder.add(op::kScatterNd, {indices, updates, shape_of(x), x}, x.is_float,
                       scattering(site)));
}

void lower_non_zero(const Site& site) {
  site.out(permute(places_of_non_zeros(site.in(0)), {1, 0}));
}

void lower_compress(const Site& site) {
  const int64_t* axis = site.node.find<int64_t>("axis");
  const Value x = axis != nullptr ? site.in(0) : reshape(site.in(0), Shape{-1});
  site.out(gather(x, squeeze(places_of_non_zeros(site.in(1)), {1}),
                  axis != nullptr ? site.axis(*axis) : 0));
}

}  // namespace snugfit::mnn
