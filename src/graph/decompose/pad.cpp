#include <algorithm>

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"
#include "graph/known_elements.h"

namespace snugfit::decompose {
namespace {

/// Where each of the places, which may lie outside an axis of this size, takes its value from.
Value folded_into(const std::string& mode, const Value& places, const Value& size) {
  if (mode == "wrap") return places % maximum(size, 1);
  if (mode != "reflect") return clamp(places, 0, size - 1);
  const Value period = maximum(size + size - 2, 1);
  return minimum(places % period, period - places % period);
}

Value padding_value(const Site& site) {
  return site.has(2) ? site.scalar_in(2) : scalar(site.in(0).dtype, 0);
}

/// For fixed amounts that are not negative. Only the margins are gathered or filled.
Value with_margins(const Site& site, const std::string& mode, const Value& x, int64_t axis,
                   int64_t before, int64_t after) {
  const Value size = site.size(0, axis);
  const auto margin = [&](const Operand& first, int64_t count) {
    if (mode != "constant")
      return gather(x, folded_into(mode, range(0, count) + first, size), axis);
    const Value shape = concat({slice(shape_of(x), 0, 0, axis), integers({count}),
                                slice(shape_of(x), 0, axis + 1, kOpenEnd)});
    return op("Expand", {padding_value(site), shape});
  };
  Values parts{x};
  if (before > 0) parts.insert(parts.begin(), margin(-before, before));
  if (after > 0) parts.push_back(margin(size, after));
  return concat(parts, axis);
}

/// For scalar amounts of either sign. Negative ones crop first, and the padding repeats what is
/// left.
Value with_computed_pads(const Site& site, const std::string& mode, const Value& x, int64_t axis,
                         const Value& before, const Value& after) {
  const Value skipped = maximum(0 - before, 0);
  const Value kept = site.size(0, axis) - skipped + minimum(after, 0);
  const Value places = range(minimum(0 - before, 0), kept + maximum(after, 0));
  const Value sources = folded_into(mode, places, kept);
  const Value y = gather(x, sources + skipped, axis);
  if (mode != "constant") return y;
  return select(along(equals(sources, places), axis, site.rank(0)), y, padding_value(site));
}

/// Replaces a Pad that names its axes by one that has amounts for all.
void pad_every_axis(const Site& site) {
  const int64_t rank = site.rank(0);
  const Value sides = reshape(site.in(1), {2, -1});
  const std::optional<Shape> axes = site.integers(3);
  Values amounts;
  if (axes) {
    // A Concat, unlike a scatter, lets `known_elements` see which amounts are 0.
    amounts.assign(2 * rank, integers({0}));
    for (int64_t i = 0, count = std::ssize(*axes); i < 2 * count; ++i)
      amounts[i / count * rank + site.axis((*axes)[i % count])] = slice(site.in(1), 0, i, i + 1);
  } else {
    for (const int side : {0, 1})
      amounts.push_back(spread_over_axes(gather(sides, side), site.in(3), rank, 0));
  }
  site.out(op("Pad", {site.in(0), concat(amounts), site.in(2)}, site.node.attributes));
}

/// Replaces a Pad with fixed amounts by a Slice for the negative ones and a Pad for the rest.
void crop_first(const Site& site, Shape amounts) {
  const size_t rank = amounts.size() / 2;
  Value x = site.in(0);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t before = amounts[axis];
    const int64_t after = amounts[rank + axis];
    if (before < 0 || after < 0)
      x = slice(x, static_cast<int64_t>(axis), std::max<int64_t>(-before, 0),
                after < 0 ? after : kOpenEnd);
  }
  for (int64_t& amount : amounts) amount = std::max<int64_t>(amount, 0);
  site.out(op("Pad", {x, integers(amounts), site.in(2)}, site.node.attributes));
}

}  // namespace

void pad(const Site& site) {
  const std::string mode = site.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (site.has(3)) return pad_every_axis(site);
  const std::optional<Shape> fixed = site.integers(1);
  if (fixed && std::ranges::any_of(*fixed, [](int64_t amount) { return amount < 0; }))
    return crop_first(site, *fixed);
  const int64_t rank = fixed ? std::ssize(*fixed) / 2 : site.rank(0);
  Elements known = known_elements(site.graph, site.index, site.node.input(1));
  known.resize(2 * rank);
  Value x = site.in(0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    // An axis whose amounts are known keeps a size that is known.
    const std::optional<int64_t> before = known[axis];
    const std::optional<int64_t> after = known[rank + axis];
    x = before >= 0 && after >= 0
            ? with_margins(site, mode, x, axis, *before, *after)
            : with_computed_pads(site, mode, x, axis, gather(site.in(1), axis),
                                 gather(site.in(1), rank + axis));
  }
  site.out(x);
}

}  // namespace snugfit::decompose
