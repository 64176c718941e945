#include <algorithm>

#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"

namespace snugfit::decompose {
// ONNX lists equal values in the order of their indices, and neither target promises an order. So
// the indices come from further TopKs, over integer keys that are all different.
namespace {

struct Selection {
  /// The values and their indices, with equal values in any order.
  Values of(const Value& x, bool largest) const {
    return op_with_outputs(
        "TopK", {x, site.in(1)},
        {{"axis", axis}, {"largest", int64_t{largest}}, {kTiesInAnyOrder, int64_t{1}}},
        {x.dtype, DType::Int64});
  }
  Value ascending_order(const Value& keys) const { return of(keys, false)[1]; }
  Value pick(const Value& x, const Value& indices) const {
    return op("GatherElements", {x, indices}, {{"axis", axis}});
  }

  /// The indices along the axis, shaped to broadcast.
  Value positions(const Value& x) const {
    const Value indices = range(0, size_of(x, axis));
    if (axis < 0) return along(indices, axis, 0);
    const Value ones = slice(shape_of(x), 0, axis + 1, kOpenEnd) * 0 + 1;
    return op("Reshape", {indices, concat({shape_of(indices), ones})}, {{"allowzero", int64_t{1}}});
  }

  /// The indices of the values that beat the last result, and then of the first ones that equal it.
  /// Each of the two runs ascends.
  Value chosen_indices(const Value& x, const Value& sorted, bool largest) const {
    const Value last = reduce(largest ? "ReduceMin" : "ReduceMax", sorted, axis, true);
    const Value size = size_of(x, axis);
    const Value tier =
        select(x < last, largest ? size : 0 - size, select(x > last, largest ? 0 - size : size, 0));
    return ascending_order(tier + positions(x));
  }

  /// The order that sorts at most `most` values and keeps equal ones as they are. A key holds a
  /// rank above a position. If both do not fit 32 bits, the ranks are sorted a digit at a time.
  Value stable_order(const Value& values, bool largest, int64_t most) const {
    const Values first = of(values, largest);
    const Value& sorted = first[0];
    const Value previous = concat({slice(sorted, axis, 0, 1), slice(sorted, axis, 0, -1)}, axis);
    Value ranks = op("CumSum", {select(equals(sorted, previous), 0, 1), Operand(axis).like(0)});
    Value order = first[1];
    const int64_t base = INT32_MAX / most;
    for (int64_t unit = 1; unit < most; unit *= base) {
      const Value digit = most <= base ? ranks : ranks / unit % base;
      const Value moves = ascending_order(digit * most + (unit == 1 ? order : positions(order)));
      order = pick(order, moves);
      ranks = pick(ranks, moves);
    }
    return order;
  }

  const Site& site;
  int64_t axis;  ///< counted from the end, if the rank is known
};

}  // namespace

void top_k(const Site& site) {
  constexpr int64_t kMostIfUnknown = int64_t{1} << 24;
  const int64_t axis = site.axis(site.node.integer("axis", -1));
  const Selection top{site, site.sizes(0) ? axis - site.rank(0) : axis};
  const bool largest = site.node.integer("largest", 1) != 0;
  const int64_t size = site.known_size(0, axis);
  const int64_t most = site.integers(1).value_or(Shape{size >= 0 ? size : kMostIfUnknown}).at(0);
  // A target in fp16 rounds an fp32 input for some ops and not for others. This rounds it for all.
  const Value x = site.holds_floats(0) ? site.in(0) * 1 : site.in(0);
  const Value sorted = top.of(x, largest)[0];
  Value indices = top.chosen_indices(x, sorted, largest);
  if (most > 1)
    indices = top.pick(
        indices, top.stable_order(top.pick(x, indices), largest, std::min(most, kOpenEnd / 2)));
  site.out(sorted);
  site.out(indices, 1);
}

}  // namespace snugfit::decompose
