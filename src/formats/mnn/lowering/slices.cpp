#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

Value entry(Value vector, int64_t index) {
  return gather(vector, vector.builder->scalar(static_cast<double>(index), false), 0);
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

/// None unless they are known now.
std::optional<Shape> sliced_axes(const NodeView& site) {
  if (site.has(3)) return site.integers(3);
  const int64_t count = site.known_size(1, 0);
  return count >= 0 && count <= kMaxRank ? std::optional(axes_between(0, count)) : std::nullopt;
}

bool has_fixed_range(const NodeView& site, int64_t axis) {
  return site.constant(1) != nullptr && site.constant(2) != nullptr &&
         site.known_size(0, axis) >= 0;
}

}  // namespace

// MNN's own slice goes wrong with a negative step, and with any step but 1 on an empty range.
bool is_native_slice(const NodeView& site) {
  const std::optional<Shape> axes = sliced_axes(site);
  const std::optional<Shape> steps = site.integers(4);
  if (!axes || (site.has(4) && !steps)) return false;
  for (size_t i = 0; steps && i < steps->size(); ++i)
    if ((*steps)[i] != 1 && ((*steps)[i] < 1 || !has_fixed_range(site, axes->at(i)))) return false;
  return true;
}

void lower_slice(const Site& site) {
  const Shape axes = sliced_axes(site).value();
  const std::optional<Shape> starts = site.integers(1);
  const std::optional<Shape> ends = site.integers(2);
  const Shape steps = site.integers(4).value_or(Shape(axes.size(), 1));
  Value x = site.in(0);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = site.axis(axes[i]);
    const int64_t size = site.known_size(0, axis);
    if (has_fixed_range(site, axis)) {
      x = fixed_slice(x, axis, size, starts->at(i), ends->at(i), steps.at(i));
      continue;
    }
    // ONNX clamps a bound that reaches before the start; MNN would wrap it around again.
    const auto bound = [&](const std::optional<Shape>& fixed, size_t input) {
      const Value value =
          fixed ? site.builder.integers({std::clamp(fixed->at(i), -kToTheEnd, kToTheEnd)})
          : axes.size() == 1 ? site.in(input)
                             : slice(site.in(input), 0, i, i + 1);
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
  const int64_t axis = site.axis(site.node.integer("axis", 0));
  const Shape sizes = fixed_split_sizes(site).value();
  const Value x = site.in(0);
  for (int64_t i = 0, start = 0; i < std::ssize(sizes); start += sizes[i++])
    site.out(slice(x, axis, start, start + sizes[i]), i);
}

// MNN's own reflection goes wrong where a margin is as long as the axis.
bool is_native_pad(const NodeView& site) {
  return site.node.get<std::string>("mode", "constant") == "constant" && !site.has(3) &&
         (site.constant(1) == nullptr || site.is_never_negative(1));
}

void lower_pad(const Site& site) {
  Builder& builder = site.builder;
  const Value x = site.in(0);
  const std::optional<Shape> fixed = site.integers(1);
  const Value sides = fixed ? Value() : reshape(site.in(1), {2, -1});
  Shape pairs;
  for (size_t axis = 0; fixed && axis < fixed->size() / 2; ++axis)
    pairs.insert(pairs.end(), {(*fixed)[axis], (*fixed)[fixed->size() / 2 + axis]});
  const Value amounts = fixed ? builder.integers(pairs) : permute(maximum(sides, 0), {1, 0});
  Value padded = pad(x, amounts);
  if (site.has(2) && site.scalar(2) != 0) {
    // MNN's own filling misses places if the input is empty or many axes are padded.
    const Value is_inside = pad(fill(shape_of(x), builder.scalar(1, false)), amounts);
    padded = select(is_inside, padded, squeeze(site.in(2)));
  }
  if (fixed) return site.out(padded);
  const Value cut = maximum(-sides, 0);
  const Value ends = shape_of(padded) - entry(cut, 1);
  site.out(builder.add(op::kStridedSlice, {padded, entry(cut, 0), ends}, x.is_float,
                       Table().integer(slice_field::IsOnnx, 1)));
}

}  // namespace snugfit::mnn
