#include <algorithm>
#include <bit>
#include <cmath>

#include "base/cast.h"
#include "formats/mnn/lowering/rules.h"

/// ONNX lists equal values in the order of their indices, and MNN's TopK in no fixed order. So the
/// indices come from further TopKs, over integer keys that are all different.
namespace snugfit::mnn {
namespace {

/// MNN's TopK, for one axis and one number of results.
struct Selection {
  struct Result {
    Value values;
    Value indices;
  };

  Result of(Value x, bool largest) const {
    const Op op{op::kTopK, Table().flag(1, true).flag(2, largest)};
    const Values results =
        x.builder->add(op, {x, count, x.builder->integers({axis})}, {x.is_float, false});
    return {results[0], results[1]};
  }

  /// The indices along the axis, shaped to broadcast.
  Value positions(Value x) const {
    const Value indices = range(0, size_of(x, axis));
    if (axis == -1) return indices;
    const Value later_sizes = sizes_of(x, axis + 1, kToTheEnd);
    return reshape_exactly(indices, concat({shape_of(indices), later_sizes * 0 + 1}));
  }

  Value count;
  int64_t axis;
};

/// The indices of the values that beat the last result, and then of the first ones that equal it.
/// Each of the two runs ascends.
Value chosen_indices(const Selection& top, Value x, Value sorted, bool largest) {
  const Value last = largest ? reduce_or(Reduction::Min, sorted, top.axis, HUGE_VAL)
                             : reduce_or(Reduction::Max, sorted, top.axis, -HUGE_VAL);
  const Value is_worse = largest ? x < last : x > last;
  const Value is_better = largest ? x > last : x < last;
  const Value tier = binary(Binary::ShiftLeft, is_worse - is_better, 30);
  return top.of(tier + top.positions(x), /*largest=*/false).indices;
}

/// For each of the sorted values, how many different ones come before it.
Value ranks_of(const Selection& top, Value sorted) {
  const Value previous =
      concat({slice(sorted, top.axis, 0, 1), slice(sorted, top.axis, 0, -1)}, top.axis);
  const Value axis = sorted.builder->scalar(static_cast<double>(top.axis), false);
  return sorted.builder->add(op::kCumSum, {differs(sorted, previous), axis}, false);
}

/// The order that sorts at most `most` values and keeps equal ones as they are. A key holds a rank
/// above a position. If both do not fit, the ranks are sorted a digit at a time, lowest first.
Value stable_order(const Selection& top, Value values, bool largest, int64_t most) {
  const int position_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(most - 1)));
  const int digit_bits = 31 - position_bits;
  auto [sorted, order] = top.of(values, largest);
  Value ranks = ranks_of(top, sorted);
  for (int shift = 0; shift < position_bits; shift += digit_bits) {
    const Value digit =
        binary(Binary::BitAnd, binary(Binary::ShiftRight, ranks, shift), (1 << digit_bits) - 1);
    const Value position = shift == 0 ? order : top.positions(order);
    const Value keys = binary(Binary::ShiftLeft, digit, position_bits) + position;
    const Value moves = top.of(keys, /*largest=*/false).indices;
    order = gather_elements(order, moves, top.axis);
    ranks = gather_elements(ranks, moves, top.axis);
  }
  return order;
}

int64_t most_results(const Site& site, int64_t axis) {
  constexpr int64_t kIfUnknown = int64_t{1} << 24;
  if (!site.has(1)) return std::min(site.node.integer("k", 0), kToTheEnd);
  if (const Tensor* count = site.constant(1); count != nullptr && count->count() == 1)
    return std::min(to_integers(*count).front(), kToTheEnd);
  const int64_t size = site.known_size(0, axis);
  return size >= 0 ? std::min(size, kToTheEnd) : kIfUnknown;
}

}  // namespace

void lower_top_k(const Site& site) {
  int64_t axis = site.axis(site.node.integer("axis", -1));
  if (site.sizes(0)) axis -= site.rank(0);
  const Value count = site.has(1) ? site.in(1) : site.builder.integers({site.node.integer("k", 0)});
  const bool largest = site.node.integer("largest", 1) != 0;
  const Selection top{count, axis};
  // MNN crashes if the axis is the last in one call and not in the next, so here it never is.
  const bool adds_axis = axis >= 0;
  const Value given = adds_axis ? unsqueeze(site.in(0), {-1}) : site.in(0);
  const auto out = [&](Value y, size_t output) {
    site.out(adds_axis ? squeeze(y, {-1}) : y, output);
  };
  if (!site.wants(1)) return out(top.of(given, largest).values, 0);

  // In fp16, an fp32 input is rounded by some ops and not by others. This one rounds it for all.
  const Value x = given.is_float ? given * 1 : given;
  const Value sorted = top.of(x, largest).values;
  Value indices = chosen_indices(top, x, sorted, largest);
  const int64_t most = most_results(site, axis);
  if (most > 1) {
    const Value chosen = gather_elements(x, indices, axis);
    const Value order = stable_order(top, chosen, largest, most);
    indices = gather_elements(indices, order, axis);
  }
  out(sorted, 0);
  out(indices, 1);
}

}  // namespace snugfit::mnn
