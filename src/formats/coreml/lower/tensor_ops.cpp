#include "formats/coreml/lower/tensor_ops.h"

#include <algorithm>
#include <map>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit::coreml {
namespace {

Shape reordered(const Shape& values, const Shape& order) {
  Shape result;
  for (const int64_t place : order) result.push_back(values.at(place));
  return result;
}

Shape sorted_axes(const Shape& axes, int rank) {
  Shape sorted;
  for (const int64_t axis : axes) sorted.push_back(axis_within(axis, rank));
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) fail("names an axis twice");
  return sorted;
}

Shape without_axes(Shape shape, const Shape& sorted) {
  for (auto axis = sorted.rbegin(); axis != sorted.rend(); ++axis)
    shape.erase(shape.begin() + *axis);
  return shape;
}

Tensor bool_vector(const Shape& values) { return snugfit::cast(int_vector(values), DType::Bool); }

/// Drops axes of size 1 and merges those that stay side by side.
void merge_axes(Shape& shape, Shape& order) {
  Shape place(shape.size());
  for (size_t axis = 1; axis < shape.size(); ++axis)
    place[axis] = place[axis - 1] + (shape[axis - 1] != 1 ? 1 : 0);
  std::map<int64_t, int64_t> run_sizes;  // by the place of a run's first axis
  Shape runs;
  int64_t previous = -2;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) continue;
    if (place[axis] != previous + 1) run_sizes[runs.emplace_back(place[axis])] = 1;
    run_sizes[runs.back()] *= shape[axis];
    previous = place[axis];
  }
  shape.clear();
  order.clear();
  for (const auto& [first, size] : run_sizes) shape.push_back(std::max(size, kUnknownSize));
  for (const int64_t run : runs)
    order.push_back(std::distance(run_sizes.begin(), run_sizes.find(run)));
}

}  // namespace

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (b[i] != 1 && (size == 1 || size == kUnknownSize))
      size = b[i];
    else if (b[i] != 1 && b[i] != kUnknownSize && b[i] != size)
      fail("shapes {} and {} do not broadcast", shape_text(a), shape_text(b));
  }
  return shape;
}

Var TensorOps::scalar(DType dtype, double value) {
  return constant(snugfit::cast(Tensor::of(DType::Float64, {}, std::vector{value}), dtype));
}

Var TensorOps::unary(std::string_view type, const Var& x, Parameters more) {
  more.emplace(more.begin(), "x", x);
  return op(type, more, x.dtype, x.shape);
}

Var TensorOps::binary(std::string_view type, const Var& x, const Var& y) {
  if (x.dtype != y.dtype) fail("mixes {} and {}", x.dtype, y.dtype);
  return op(type, {{"x", x}, {"y", y}}, x.dtype, broadcast(x.shape, y.shape));
}

Var TensorOps::compare(std::string_view type, const Var& x, const Var& y) {
  if (x.dtype != y.dtype) fail("mixes {} and {}", x.dtype, y.dtype);
  return op(type, {{"x", as_number(x)}, {"y", as_number(y)}}, DType::Bool,
            broadcast(x.shape, y.shape));
}

Var TensorOps::select(const Var& condition, const Var& a, const Var& b) {
  if (a.dtype != b.dtype) fail("mixes {} and {}", a.dtype, b.dtype);
  const Shape either = broadcast(a.shape, b.shape);
  const Shape shape = broadcast(condition.shape, either);
  Var widened = a;
  // MIL takes the result's shape from the two values alone.
  if (shape.size() != either.size() ||
      std::ranges::count(shape, 1) != std::ranges::count(either, 1))
    widened = binary(a.dtype == DType::Bool ? "logical_or" : "add", a,
                     fill(sizes_of(condition), scalar(a.dtype, 0), condition.shape));
  return op("select", {{"cond", condition}, {"a", widened}, {"b", b}}, a.dtype, shape);
}

Var TensorOps::cast(const Var& x, DType dtype) {
  if (x.dtype == dtype) return x;
  const std::string name = dtype == DType::Float16   ? "fp16"
                           : dtype == DType::Float32 ? "fp32"
                                                     : std::string(name_of(dtype));
  return op("cast", {{"x", x}, {"dtype", name}}, dtype, x.shape);
}

Var TensorOps::clip(const Var& x, double low, double high) {
  return unary("clip", x, {{"alpha", scalar(x.dtype, low)}, {"beta", scalar(x.dtype, high)}});
}

Var TensorOps::reduce(std::string_view type, const Var& x, const Shape& axes, bool keep_axes) {
  const Shape sorted = sorted_axes(axes, x.rank());
  Shape shape = x.shape;
  for (const int64_t axis : sorted)
    if (std::exchange(shape[axis], 1) == 0) fail("reduces over an empty axis");
  return op(type, {{"x", x}, {"axes", int_vector(sorted)}, {"keep_dims", bool_scalar(keep_axes)}},
            x.dtype, keep_axes ? shape : without_axes(shape, sorted));
}

Var TensorOps::linear(const Var& x, const Var& weight, const std::optional<Var>& bias) {
  Shape shape = x.shape;
  shape.at(shape.size() - 1) = weight.shape.at(0);
  const Var offset = bias ? *bias : constant(zeros(weight.dtype, {shape.back()}));
  return op("linear", {{"x", x}, {"weight", weight}, {"bias", offset}}, x.dtype, shape);
}

Var TensorOps::reshape(const Var& x, const Shape& shape) {
  if (unknown_sizes(shape) > 1)
    fail("needs one fixed size on each axis, not a list, a range or a size that depends on data");
  if (x.shape == shape) return x;
  if (const auto earlier = reshaped_from_.find(x.name); earlier != reshaped_from_.end())
    return reshape(Var(earlier->second), shape);
  if (shape.empty()) return squeeze(x, axes_between(0, x.rank()));
  if (x.shape.empty()) return expand_dims(x, axes_between(0, std::ssize(shape)));
  Var result = op("reshape", {{"x", x}, {"shape", int_vector(shape)}}, x.dtype, shape);
  reshaped_from_.emplace(result.name, x);
  return result;
}

Var TensorOps::reshape(const Var& x, const Var& sizes, const Shape& shape) {
  if (unknown_sizes(shape) <= 1) return reshape(x, shape);
  return op("reshape", {{"x", x}, {"shape", sizes}}, x.dtype, shape);
}

Var TensorOps::expand_dims(const Var& x, const Shape& axes) {
  if (axes.empty()) return x;
  const Shape sorted = sorted_axes(axes, x.rank() + static_cast<int>(axes.size()));
  Shape shape = x.shape;
  for (const int64_t axis : sorted) shape.insert(shape.begin() + axis, 1);
  return op("expand_dims", {{"x", x}, {"axes", int_vector(sorted)}}, x.dtype, shape);
}

Var TensorOps::squeeze(const Var& x, const Shape& axes) {
  if (axes.empty()) return x;
  const Shape sorted = sorted_axes(axes, x.rank());
  const Shape shape = without_axes(x.shape, sorted);
  // MIL keeps an axis that is not known to be of size 1.
  if (std::ranges::all_of(sorted, [&](int64_t axis) { return x.shape[axis] == 1; }))
    return op("squeeze", {{"x", x}, {"axes", int_vector(sorted)}}, x.dtype, shape);
  std::vector<AxisSlice> firsts;
  for (const int64_t axis : sorted) firsts.push_back({static_cast<int>(axis), 0, 1, 1, true});
  return slice(x, firsts);
}

Var TensorOps::transpose(const Var& x, const Shape& order) {
  if (!std::ranges::is_permutation(order, axes_between(0, x.rank())))
    fail("[{}] is no order of {} axes", fmt::join(order, ", "), x.rank());
  if (std::ranges::is_sorted(order)) return x;
  if (const auto earlier = transposed_from_.find(x.name); earlier != transposed_from_.end()) {
    const auto [source, first_order] = earlier->second;
    return transpose(source, reordered(first_order, order));
  }
  Var result =
      op("transpose", {{"x", x}, {"perm", int_vector(order)}}, x.dtype, reordered(x.shape, order));
  transposed_from_.try_emplace(result.name, x, order);
  return result;
}

Var TensorOps::rearrange(const Var& x, const Shape& from, const Shape& order) {
  if (unknown_sizes(from) > 1)
    fail("needs one fixed size on each axis, not a list, a range or a size that depends on data");
  if (!std::ranges::is_permutation(order, axes_between(0, std::ssize(from))))
    fail("[{}] is no order of {} axes", fmt::join(order, ", "), from.size());
  Shape shape = from;
  Shape wanted = order;
  merge_axes(shape, wanted);
  if (shape.size() < 2) return x;
  if (shape.size() <= kHighestRank) return transpose(reshape(x, shape), wanted);

  // Puts one axis where it belongs, which takes rank 4, and goes on from there.
  Shape step = axes_between(0, std::ssize(shape));
  const auto place = std::ranges::mismatch(step, wanted).in1;
  const auto moved = step.begin() + wanted[*place];
  std::rotate(place, moved, moved + 1);
  Shape rest;
  for (const int64_t axis : wanted) rest.push_back(std::ranges::find(step, axis) - step.begin());
  return rearrange(rearrange(x, shape, step), reordered(shape, step), rest);
}

std::optional<Var> TensorOps::untransposed(const Var& x) const {
  const auto found = transposed_from_.find(x.name);
  if (found == transposed_from_.end()) return std::nullopt;
  Shape swap = axes_between(0, x.rank());
  std::swap(swap[x.rank() - 1], swap[x.rank() - 2]);
  return found->second.second == swap ? std::optional(found->second.first) : std::nullopt;
}

Var TensorOps::slice(const Var& x, const std::vector<AxisSlice>& slices) {
  Shape begin(x.rank()), end(x.rank()), drops(x.rank()), dropped, shape = x.shape;
  Shape stride(x.rank(), 1), from_start(x.rank(), 1), to_end(x.rank(), 1);
  bool changes = false;
  for (auto [axis, first, last, step, drops_axis] : slices) {
    if (step == 0) fail("has a step of 0");
    if (const int64_t size = shape.at(axis); size != kUnknownSize) {
      const int64_t back = step < 0 ? 1 : 0;
      const auto place = [&](int64_t bound, int64_t least) {
        return std::max(std::min(bound < 0 ? bound + size : bound, size - back), least);
      };
      first = first ? place(*first, 0) : back * (size - 1);
      last = drops_axis ? *first + 1 : last ? place(*last, -back) : step < 0 ? -1 : size;
      step = std::clamp(step, -size - 1, size + 1);
      shape[axis] =
          divide_up(std::max<int64_t>(0, (*last - *first) * (1 - 2 * back)), std::abs(step));
      if (!drops_axis && step == 1 && shape[axis] == size) continue;
      if (*last < 0) last.reset();
    } else if (!drops_axis && step == 1 && first.value_or(0) == 0 && !last) {
      continue;
    } else if (!drops_axis && first && last && (*first < 0) == (*last < 0) &&
               (step > 0 ? *last < *first : *first < *last)) {
      last = first;  // it is empty at every size, and MIL takes no bounds that cross
    }
    changes = true;
    begin[axis] = first.value_or(0);
    end[axis] = last.value_or(0);
    stride[axis] = step;
    from_start[axis] = first ? 0 : 1;
    to_end[axis] = last ? 0 : 1;
    drops[axis] = drops_axis ? 1 : 0;
    if (drops_axis) dropped.push_back(axis);
  }
  if (!changes) return x;
  // Loading a slice in coremltools overwrites these constants, so no other op may share them.
  return op("slice_by_index",
            {{"x", x},
             {"begin", constant("begin", int_vector(begin))},
             {"end", constant("end", int_vector(end))},
             {"stride", constant("stride", int_vector(stride))},
             {"begin_mask", bool_vector(from_start)},
             {"end_mask", bool_vector(to_end)},
             {"squeeze_mask", bool_vector(drops)}},
            x.dtype, without_axes(shape, sorted_axes(dropped, x.rank())));
}

Var TensorOps::slice_at_run_time(const Var& x, int axis, const Var& begin, const Var& size) {
  const auto spread = [&](const Var& value, int64_t others) {
    return concat({constant(int_vector(Shape(axis, others))), value,
                   constant(int_vector(Shape(x.rank() - axis - 1, others)))},
                  0);
  };
  Shape shape = x.shape;
  shape[axis] = kUnknownSize;
  return op("slice_by_size", {{"x", x}, {"begin", spread(begin, 0)}, {"size", spread(size, -1)}},
            x.dtype, shape);
}

Var TensorOps::concat(const std::vector<Var>& values, int axis) {
  std::vector<Var> parts;
  Shape shape = values.at(0).shape;
  int64_t total = 0;
  for (const Var& value : values) {
    if (value.shape.size() != shape.size() || value.dtype != values[0].dtype)
      fail("joins tensors of different ranks or types");
    const int64_t size = value.shape.at(axis);
    if (size != 0) parts.push_back(value);
    total = total == kUnknownSize || size == kUnknownSize ? kUnknownSize : total + size;
    std::ranges::transform(shape, value.shape, shape.begin(), std::ranges::max);
  }
  if (parts.size() < 2) return parts.empty() ? values[0] : parts[0];
  shape[axis] = total;
  return op("concat",
            {{"values", parts}, {"axis", int_scalar(axis)}, {"interleave", bool_scalar(false)}},
            parts[0].dtype, shape);
}

Var TensorOps::gather(const Var& x, const Var& indices, int axis) {
  const Var data = as_number(x);
  Shape shape = without_axes(x.shape, {axis});
  shape.insert(shape.begin() + axis, indices.shape.begin(), indices.shape.end());
  return cast(op("gather",
                 {{"x", data},
                  {"indices", indices},
                  {"axis", int_scalar(axis)},
                  {"batch_dims", int_scalar(0)},
                  {"validate_indices", bool_scalar(false)}},
                 data.dtype, shape),
              x.dtype);
}

Var TensorOps::gather_along_axis(const Var& x, const Var& indices, int axis) {
  return op("gather_along_axis",
            {{"x", x},
             {"indices", indices},
             {"axis", int_scalar(axis)},
             {"validate_indices", bool_scalar(false)}},
            x.dtype, indices.shape);
}

Var TensorOps::pad(const Var& x, const Shape& before, const Shape& after, const std::string& mode,
                   double value) {
  const size_t first = x.shape.size() - before.size();
  Shape pairs(2 * first);
  Shape shape = x.shape;
  for (size_t i = 0; i < before.size(); ++i) {
    pairs.insert(pairs.end(), {before[i], after[i]});
    if (shape[first + i] != kUnknownSize) shape[first + i] += before[i] + after[i];
  }
  if (std::ranges::count(pairs, 0) == std::ssize(pairs)) return x;
  return op("pad",
            {{"x", x},
             {"pad", int_vector(pairs)},
             {"mode", mode},
             {"constant_val", scalar(x.dtype, value)}},
            x.dtype, shape);
}

Var TensorOps::reverse(const Var& x, int axis) {
  return unary("reverse", x, {{"axes", int_vector({axis})}});
}

Var TensorOps::fill(const Var& sizes, const Var& value, Shape shape) {
  if (shape.empty()) return value;
  if (known(value) == nullptr)
    return binary(value.dtype == DType::Bool ? "logical_or" : "add",
                  fill(sizes, scalar(value.dtype, 0), shape), value);
  return op("fill", {{"shape", sizes}, {"value", value}}, value.dtype, std::move(shape));
}

Var TensorOps::count_up(const Var& end) {
  if (const Tensor* count = known(end))
    return constant(int_vector(axes_between(0, to_integers(*count)[0])));
  return op("range_1d", {{"start", int_scalar(0)}, {"end", end}, {"step", int_scalar(1)}},
            DType::Int32, {kUnknownSize});
}

Var TensorOps::sizes_of(const Var& x, int first, int end) {
  if (end > x.rank()) fail("reads {} sizes of a tensor of rank {}", end, x.rank());
  const Shape sizes(x.shape.begin() + first, x.shape.begin() + std::max(first, end));
  if (unknown_sizes(sizes) == 0) return constant(int_vector(sizes));
  return slice(op("shape", {{"x", x}}, DType::Int32, {x.rank()}), {{0, first, end}});
}

Var TensorOps::size_of(const Var& x, int axis) {
  if (x.shape.at(axis) != kUnknownSize) return constant(int_scalar(x.shape[axis]));
  return slice(sizes_of(x), {{0, axis, axis + 1, 1, true}});
}

}  // namespace snugfit::coreml
