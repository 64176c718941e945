#include "nn/ops.h"

#include <algorithm>

#include "base/error.h"

namespace snugfit::nn {
namespace {

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t i = 0; i < a.size(); ++i) {
    expect(a[i] == b[i] || a[i] <= 1 || b[i] <= 1, "shapes that broadcast");
    if (a[i] == 1 || b[i] > 1) a[i] = b[i];
  }
  return a;
}

Size computed_size(const std::string& op, const Size& a, const Size& b) {
  Network& net = *(a.computed ? a : b).computed->net;
  return Size(net.op(op, {a.value_in(net), b.value_in(net)}, {1}));
}

Value with_axes(const std::string& op, const Value& x, const Shape& axes, Shape shape) {
  return {x.net, x.net->add_with_axes(op, x.name, axes), x.dtype, std::move(shape)};
}

}  // namespace

Size size_of(const Value& x, int axis) {
  if (x.shape[axis] != kOpen) return x.shape[axis];
  const Value sizes{x.net, x.net->add("Shape", {x.name}), DType::Int64, {x.rank()}};
  return Size(gather(sizes, 0, x.net->integer_list({axis})));
}

Size operator+(const Size& a, const Size& b) {
  return a.computed || b.computed ? computed_size("Add", a, b) : a.number + b.number;
}

Size operator-(const Size& a, const Size& b) {
  return a.computed || b.computed ? computed_size("Sub", a, b) : a.number - b.number;
}

Value unary(const std::string& op, const Value& x) { return x.net->op(op, {x}, x.shape); }

Value binary(const std::string& op, const Value& a, const Value& b) {
  expect(a.dtype == b.dtype, "operands of one type");
  Value result = a.net->op(op, {a, b}, broadcast(a.shape, b.shape));
  if (op == "Less" || op == "Greater" || op == "Equal") result.dtype = DType::Bool;
  return result;
}

Value binary(const std::string& op, const Value& a, double b) {
  return binary(op, a, a.net->number(b, a.dtype));
}

Value where(const Value& condition, const Value& a, const Value& b) {
  return {a.net, a.net->add("Where", {condition.name, a.name, b.name}), a.dtype,
          broadcast(condition.shape, broadcast(a.shape, b.shape))};
}

Value masked(const Value& x, const Value& condition) {
  return where(condition, x, x.net->number(0));
}

Value cast(const Value& x, DType dtype) {
  return x.dtype == dtype ? x : Value{x.net, x.net->cast(x.name, dtype), dtype, x.shape};
}

Value matmul(const Value& a, const Value& b) {
  Shape shape =
      broadcast({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  shape.insert(shape.end(), {a.shape[a.rank() - 2], b.width()});
  return a.net->op("MatMul", {a, b}, shape);
}

Value reduce(const std::string& op, const Value& x, const Shape& axes) {
  Shape shape = x.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  return with_axes(op, x, axes, shape);
}

Value arg_max(const Value& x) {
  Value indices = x.net->op("ArgMax", {x}, {x.shape.begin(), x.shape.end() - 1},
                            {{"axis", int64_t{x.rank() - 1}}, {"keepdims", int64_t{0}}});
  indices.dtype = DType::Int64;
  return cast(indices, DType::Int32);
}

Largest largest(const Value& x, int64_t count) {
  Network& net = *x.net;
  Shape shape = x.shape;
  shape.back() = count;
  const Value values = net.op("TopK", {x, net.integer_list({count})}, shape);
  const Value indices{&net, net.fresh(values.name + "_indices"), DType::Int64, shape};
  net.nodes.back().outputs.push_back(indices.name);
  return {values, cast(indices, DType::Int32)};
}

Value reshape(const Value& x, const std::vector<Size>& sizes) {
  Shape shape;
  int64_t known_elements = 1;
  for (const Size& size : sizes) {
    shape.push_back(size.number);
    if (size.number != kOpen) known_elements *= size.number;
  }
  if (std::ranges::count(shape, kOpen) > 1) {
    std::vector<Value> parts;
    for (const Size& size : sizes) parts.push_back(size.value_in(*x.net));
    return x.net->op("Reshape", {x, concat(parts, 0)}, shape);
  }
  // A single open size needs no computing: it is the rest.
  const Value target = x.net->integer_list(shape);
  if (std::ranges::count(x.shape, kOpen) == 0)
    std::ranges::replace(shape, kOpen, element_count(x.shape) / known_elements);
  return x.net->op("Reshape", {x, target}, shape);
}

Value transpose(const Value& x, const Shape& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  return x.net->op("Transpose", {x}, shape, {{"perm", order}});
}

Value unsqueeze(const Value& x, const Shape& axes) {
  Shape shape = x.shape;
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return with_axes("Unsqueeze", x, axes, shape);
}

Value squeeze(const Value& x, int axis) {
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  return with_axes("Squeeze", x, {axis}, shape);
}

Value slice(const Value& x, int axis, const Size& begin, const Size& end) {
  Network& net = *x.net;
  Shape shape = x.shape;
  const int64_t last = end.number == kEnd ? shape[axis] : end.number;
  shape[axis] = begin.number >= 0 && last >= 0 ? last - begin.number : kOpen;
  if (shape[axis] != kOpen && shape == x.shape) return x;
  return net.op("Slice", {x, begin.value_in(net), end.value_in(net), net.integer_list({axis})},
                shape);
}

Value gather(const Value& x, int axis, const Value& indices) {
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  return x.net->op("Gather", {x, indices}, shape, {{"axis", int64_t{axis}}});
}

Value concat(const std::vector<Value>& parts, int axis) {
  if (parts.size() == 1) return parts.front();
  Shape shape = parts.front().shape;
  shape[axis] = 0;
  for (const Value& part : parts) shape[axis] += part.shape[axis];
  if (std::ranges::any_of(parts, [&](const Value& part) { return part.shape[axis] == kOpen; }))
    shape[axis] = kOpen;
  return parts.front().net->op("Concat", parts, shape, {{"axis", int64_t{axis}}});
}

Value count_up(Network& net, const Size& count) {
  const Value end = cast(squeeze(count.value_in(net), 0), DType::Int32);
  return net.op("Range", {net.number(0, DType::Int32), end, net.number(1, DType::Int32)},
                {count.number});
}

}  // namespace snugfit::nn
