#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

Value entry(Value vector, int64_t index) {
  return gather(vector, vector.builder->scalar(static_cast<double>(index), false), 0);
}

Shape first_axes(int64_t count) {
  if (count < 0) fail("the number of its axes is unknown");
  Shape axes(std::min<int64_t>(count, kMaxRank + 1));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// MNN's own slice goes wrong with a negative step, and with any step but 1 on an empty range.
Value gathered_slice(Value x, int64_t axis, Value start, Value end, Value step) {
  const Value size = size_of(x, axis);
  const Value backward = step < 0;
  const Value last = size - backward;
  const Value from = clamp(select(start < 0, start + size, start), 0, last);
  const Value to = clamp(select(end < 0, end + size, end), -backward, last);
  return gather(x, range(from, to, step), axis);
}

/// For constant bounds on an axis of known size.
Value fixed_slice(Value x, int64_t axis, int64_t size, int64_t start, int64_t end, int64_t step) {
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, start, size);
  if (step == 1 || end - start <= 1)
    return start == 0 && end == size ? x : slice(x, axis, start, end);
  Builder& builder = *x.builder;
  return builder.add(op::kStridedSlice,
                     {x, builder.integers({start}), builder.integers({end}),
                      builder.integers({axis}), builder.integers({std::min(step, size)})},
                     x.is_float, Table().integer(slice_field::IsOnnx, 1));
}

void lower_slice_of_any_axes(const Site& site) {
  const int64_t rank = site.rank(0);
  const Value axes = site.in(3);
  const Value starts = spread_over_axes(site.bound(1), axes, rank, 0);
  const Value ends = spread_over_axes(site.bound(2), axes, rank, kToTheEnd);
  const Value steps = site.has(4) ? spread_over_axes(site.bound(4), axes, rank, 1)
                                  : site.builder.integers(Shape(rank, 1));
  Value x = site.in(0);
  for (int64_t axis = 0; axis < rank; ++axis)
    x = gathered_slice(x, axis, entry(starts, axis), entry(ends, axis), entry(steps, axis));
  site.out(x);
}

/// Where each of the places, which may lie outside an axis, takes its value from.
Value folded_into(const std::string& mode, Value places, Value size) {
  if (mode == "edge") return clamp(places, 0, size - 1);
  if (mode == "wrap") return binary(Binary::Mod, places, maximum(size, 1));
  if (mode != "reflect") fail("mode \"{}\" is unknown", mode);
  const Value period = maximum(size + size - 2, 1);
  const Value folded = binary(Binary::Mod, places, period);
  return minimum(folded, period - folded);
}

/// Where each place of a padded axis comes from. Negative amounts are cut off first, and the
/// padding repeats only what is left.
Value source_indices(const std::string& mode, Value size, Value before, Value after) {
  const Value first = maximum(-before, 0);
  const Value kept = size - first + minimum(after, 0);
  return folded_into(mode, range(minimum(-before, 0), kept + maximum(after, 0)), kept) + first;
}

/// Gathers only the margins. MNN's own reflection goes wrong where they are as long as the axis.
Value with_margins(const std::string& mode, Value x, int64_t axis, Value size, int64_t before,
                   int64_t after) {
  const auto margin = [&](Operand first, int64_t count) {
    const Value places = range(0, x.builder->scalar(static_cast<double>(count), false)) + first;
    return gather(x, folded_into(mode, places, size), axis);
  };
  Values parts{x};
  if (before > 0) parts.insert(parts.begin(), margin(static_cast<double>(-before), before));
  if (after > 0) parts.push_back(margin(size, after));
  return concat(parts, axis);
}

/// The amounts before and after each axis, as the two rows of a matrix.
Value pad_amounts(const Site& site) {
  const Value given = reshape(
      site.has(1) ? site.in(1) : site.builder.integers(site.node.get("pads", Shape())), {2, -1});
  if (!site.has(3)) return given;
  Values rows;
  for (const int64_t side : {0, 1})
    rows.push_back(spread_over_axes(entry(given, side), site.in(3), site.rank(0), 0));
  return reshape(concat(rows), {2, -1});
}

void lower_constant_pad(const Site& site, const std::optional<Shape>& fixed) {
  Builder& builder = site.builder;
  Value x = site.in(0);
  Value amounts;
  if (fixed) {
    const int64_t rank = std::ssize(*fixed) / 2;
    Shape pairs;
    for (int64_t axis = 0; axis < rank; ++axis)
      for (const int64_t side : {0, 1}) pairs.push_back((*fixed)[side * rank + axis]);
    amounts = builder.integers(pairs);
  } else {
    amounts = permute(maximum(pad_amounts(site), 0), {1, 0});
  }
  const std::optional<float> fixed_value =
      site.has(2) ? site.scalar(2) : site.node.get("value", 0.0F);
  Value padded = pad(x, amounts);
  if (fixed_value != 0) {
    // MNN's own filling misses places if the input is empty or many axes are padded.
    const Value is_inside = pad(fill(shape_of(x), builder.scalar(1, false)), amounts);
    padded = select(is_inside, padded,
                    site.has(2) ? Operand(squeeze(site.in(2))) : Operand(*fixed_value));
  }
  if (fixed) return site.out(padded);
  const Value cut = maximum(-pad_amounts(site), 0);
  const Value ends = shape_of(padded) - entry(cut, 1);
  site.out(builder.add(op::kStridedSlice, {padded, entry(cut, 0), ends}, x.is_float,
                       Table().integer(slice_field::IsOnnx, 1)));
}

}  // namespace

void lower_slice(const Site& site) {
  const std::optional<Shape> starts = site.integers("starts", 1);
  const std::optional<Shape> ends = site.integers("ends", 2);
  std::optional<Shape> axes = site.integers("axes", 3);
  if (!axes && site.has(3)) return lower_slice_of_any_axes(site);
  if (!axes) axes = first_axes(starts ? std::ssize(*starts) : site.known_size(1, 0));
  const size_t count = axes->size();
  const std::optional<Shape> steps = site.has(4) ? site.integers("steps", 4) : Shape(count, 1);
  for (const auto& given : {starts, ends, steps})
    if (given && given->size() != count) fail("its bounds and axes differ in number");

  Value x = site.in(0);
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    const int64_t axis = site.axis((*axes)[i]);
    const int64_t size = site.known_size(0, axis);
    if (starts && ends && steps && (*steps)[i] > 0 && size >= 0) {
      x = fixed_slice(x, axis, size, (*starts)[i], (*ends)[i], (*steps)[i]);
      continue;
    }
    const auto given = [&](const std::optional<Shape>& fixed, size_t input) {
      if (fixed) return site.builder.integers({std::clamp((*fixed)[i], -kToTheEnd, kToTheEnd)});
      return count == 1 ? site.in(input) : slice(site.in(input), 0, i, i + 1);
    };
    if (!steps || (*steps)[i] != 1) {
      const Value start = squeeze(given(starts, 1));
      const Value end = squeeze(given(ends, 2));
      x = gathered_slice(x, axis, start, end, squeeze(given(steps, 4)));
      continue;
    }
    // ONNX clamps a bound that reaches before the start; MNN would wrap it around again.
    const auto bound = [&](const std::optional<Shape>& fixed, size_t input) {
      const Value value = given(fixed, input);
      if (fixed ? (*fixed)[i] >= 0 : site.is_never_negative(input)) return value;
      return maximum(value,
                     size >= 0 ? Operand(static_cast<double>(-size)) : Operand(-size_of(x, axis)));
    };
    const Value start = bound(starts, 1);
    x = slice(x, start, bound(ends, 2), {axis});
  }
  site.out(x);
}

void lower_split(const Site& site) {
  const Value x = site.in(0);
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const int64_t count = std::ssize(site.node.outputs);
  std::optional<Shape> sizes = site.integers("split", 1);
  if (const int64_t total = site.known_size(0, axis);
      !sizes && !site.has(1) && total >= 0 && count > 0)
    sizes = Shape(count, divide_up(total, count));
  if (sizes) {
    if (std::ssize(*sizes) != count) fail("its sizes and outputs differ in number");
    for (int64_t i = 0, start = 0; i < count; start += (*sizes)[i++])
      site.out(slice(x, axis, start, start + (*sizes)[i]), i);
    return;
  }
  const auto parts = static_cast<double>(count);
  Value start = site.builder.integers({0});
  for (int64_t i = 0; i < count; ++i) {
    const Value end =
        start + (site.has(1) ? entry(site.in(1), i) : (size_of(x, axis) + (parts - 1)) / parts);
    site.out(slice(x, start, end, {axis}), i);
    start = end;
  }
}

void lower_pad(const Site& site) {
  const std::string mode = site.text("mode", "constant");
  std::optional<Shape> fixed = site.has(3) ? std::nullopt : site.integers("pads", 1);
  if (fixed && std::ranges::any_of(*fixed, [](int64_t amount) { return amount < 0; }))
    fixed.reset();
  if (mode == "constant") return lower_constant_pad(site, fixed);
  const int64_t rank = fixed ? std::ssize(*fixed) / 2 : site.rank(0);
  Value x = site.in(0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (fixed) {
      x = with_margins(mode, x, axis, site.size(0, axis), (*fixed)[axis], (*fixed)[rank + axis]);
    } else {
      const Value before = entry(entry(pad_amounts(site), 0), axis);
      const Value after = entry(entry(pad_amounts(site), 1), axis);
      x = gather(x, source_indices(mode, size_of(x, axis), before, after), axis);
    }
  }
  site.out(x);
}

}  // namespace snugfit::mnn
