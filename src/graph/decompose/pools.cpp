#include <cmath>

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"
#include "graph/window.h"

namespace snugfit::decompose {
namespace {

/// The places that each window covers along one axis, as [windows, taps].
struct Taps {
  Value places;
  Value size;  ///< of the input
  Value end;   ///< of its padding

  Value nearest() const { return clamp(places, 0, size - 1); }
  Value are_inside() const { return equals(nearest(), places); }

  /// Reduces each window, with `outside` for the places beyond the input.
  Value reduced(const char* type, const Value& x, int64_t axis, int64_t rank,
                double outside) const {
    const Value inside = unsqueeze(are_inside(), axes_between(2, rank - axis + 1));
    return reduce(type, select(inside, gather(x, nearest(), axis), outside), axis + 1, false);
  }
};

Taps taps_along(const Site& site, const Window& window, int64_t axis) {
  const Value size = site.size(0, 2 + axis);
  const int64_t stride = window.strides[axis];
  const int64_t span = window.span(axis);
  Operand before = window.before[axis];
  Value end = size + window.after[axis];
  if (window.pads_same) {
    const Value total = maximum(span - 1 - (size - 1) % stride, 0);
    before = (total + (window.pads_more_after ? 0 : 1)) / 2;
    end = size + total - before;
  }
  Value limit = end - (span - 1);
  // Rounding up adds a window, unless that would start in the padding.
  if (site.flag("ceil_mode")) limit = minimum(limit + (stride - 1), size);
  const Value starts = unsqueeze(range(Operand(0) - before, limit, stride), {1});
  return {starts + range(0, span, window.dilations[axis]), size, end};
}

}  // namespace

// Each of these pools can be done one axis at a time.
void pool(const Site& site) {
  if (site.wants(1)) fail("its indices are not supported");
  Window window(site.node);
  window.resolve_same_padding(site.sizes(0));
  const int64_t rank = std::ssize(window.kernel) + 2;
  const auto power = static_cast<double>(site.node.integer("p", 2));
  Value x = site.holds_floats(0) ? site.in(0) : cast(site.in(0), DType::Float32);
  if (site.node.is("LpPool")) x = binary("Pow", op("Abs", {x}), power);
  for (int64_t axis = 2; axis < rank; ++axis) {
    const Taps taps = taps_along(site, window, axis - 2);
    x = site.node.is("MaxPool") ? taps.reduced("ReduceMax", x, axis, rank, -HUGE_VAL)
                                : taps.reduced("ReduceSum", x, axis, rank, 0);
    if (!site.node.is("AveragePool")) continue;
    const Value counted =
        site.flag("count_include_pad") ? taps.places < taps.end : taps.are_inside();
    const Value ones = op("Expand", {scalar(x.dtype, 1), integers({window.kernel[axis - 2]})});
    x = x / along(op("MatMul", {cast(counted, x.dtype), ones}), axis, rank);
  }
  site.out(cast(site.node.is("LpPool") ? binary("Pow", x, 1 / power) : x, site.in(0).dtype));
}

void local_response_norm(const Site& site) {
  const int64_t count = site.node.integer("size", 0);
  if (count <= 0 || site.rank(0) < 2) fail("its size or its input is not valid");
  const Value x = site.in(0);
  const Value channels = site.size(0, 1);
  const int64_t before = (count - 1) / 2;
  const Taps taps{unsqueeze(range(0, channels), {1}) + range(-before, count - before), channels};
  const Value squares = taps.reduced("ReduceSum", x * x, 1, site.rank(0), 0);
  const double factor = site.node.get("alpha", 1e-4F) / static_cast<double>(count);
  site.out(x / binary("Pow", squares * factor + site.node.get("bias", 1.0F),
                      site.node.get("beta", 0.75F)));
}

}  // namespace snugfit::decompose
