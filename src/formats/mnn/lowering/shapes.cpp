#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {

void lower_shape(const Site& site) {
  const int64_t start = std::clamp<int64_t>(site.node.integer("start", 0), -kMaxRank, kMaxRank);
  const int64_t end =
      std::clamp<int64_t>(site.node.integer("end", kToTheEnd), -kMaxRank, kToTheEnd);
  const Value x = site.in(0);
  if (start >= 0 && end >= 0) return site.out(sizes_of(x, start, end));
  const Value shape = shape_of(x);
  const Value least = -shape_of(shape);
  const Value starts = maximum(site.builder.integers({start}), least);
  site.out(slice(shape, starts, maximum(site.builder.integers({end}), least), {0}));
}

void lower_size(const Site& site) { site.out(site.builder.add(op::kSize, {site.in(0)}, false)); }

void lower_reshape(const Site& site) {
  const Value x = site.in(0);
  const bool is_exact = site.flag("allowzero");
  if (const std::optional<Shape> shape = site.integers(1);
      shape && !(is_exact && std::ranges::count(*shape, 0) > 0))
    return site.out(reshape(x, *shape));
  site.out(is_exact ? reshape_exactly(x, site.in(1)) : reshape(x, site.in(1)));
}

void lower_flatten(const Site& site) {
  site.out(site.builder.add(op::kFlatten, {site.in(0)}, site.in(0).is_float,
                            Table().integer(0, site.node.integer("axis", 1))));
}

void lower_squeeze(const Site& site) {
  const Value x = site.in(0);
  const bool removes = site.node.is("Squeeze");
  const std::optional<Shape> axes = site.integers(1);
  if (axes || !site.has(1))
    return site.out(removes ? squeeze(x, axes.value_or(Shape()))
                            : unsqueeze(x, axes.value_or(Shape())));
  site.out(site.builder.add(removes ? op::kSqueeze : op::kUnsqueeze, {x, site.in(1)}, x.is_float));
}

void lower_transpose(const Site& site) {
  if (const Shape* order = site.node.find<Shape>("perm"))
    return site.out(permute(site.in(0), *order));
  Shape order(site.rank(0));
  std::iota(order.rbegin(), order.rend(), 0);
  site.out(permute(site.in(0), order));
}

void lower_concat(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Packed* first = site.packed(0);
  bool stays_packed = first != nullptr && first->form != Packed::Form::Rows && axis == 1;
  int64_t channels = 0;
  for (size_t i = 0; stays_packed && i < site.node.inputs.size(); ++i) {
    const Packed* part = site.packed(i);
    stays_packed = part != nullptr && part->form == first->form && part->channels > 0;
    if (stays_packed) channels += part->channels;
  }
  Values parts;
  for (size_t i = 0; i < site.node.inputs.size(); ++i)
    parts.push_back(stays_packed ? site.packed(i)->value : site.in(i));
  if (stays_packed)
    site.out(Packed{concat(parts, axis), first->form, channels});
  else
    site.out(concat(parts, axis));
}

void lower_expand(const Site& site) {
  const Value x = site.in(0);
  site.out(broadcast(x, site.in(1)));
}

void lower_tile(const Site& site) {
  site.out(site.builder.add(op::kTile, {site.in(0), site.in(1)}, site.in(0).is_float));
}

void lower_depth_and_space(const Site& site) {
  const int64_t block = site.node.integer("blocksize", 0);
  if (block <= 0) fail("its block size is not positive");
  site.out(site.builder.add(
      site.node.is("DepthToSpace") ? op::kDepthToSpace : op::kSpaceToDepth, {site.in(0)},
      site.in(0).is_float,
      Table().integer(0, block).flag(1, site.choice("mode", {"DCR", "CRD"}) == "CRD")));
}

}  // namespace snugfit::mnn
