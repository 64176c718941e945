#include "graph/decompose/value.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit::decompose {

Value Operand::like(const Operand& other) const {
  return value ? value : scalar(other.value ? other.value.dtype : DType::Int64, number);
}

Value constant(const Tensor& tensor) {
  return {std::make_shared<Term>(Term{.node = {.outputs = {""}}, .constant = tensor}),
          tensor.dtype()};
}

Value integers(const Shape& values) {
  return constant(Tensor::of(DType::Int64, {std::ssize(values)}, values));
}

Value scalar(DType dtype, double number) {
  return constant(snugfit::cast(Tensor::of(DType::Float64, {}, std::vector{number}), dtype));
}

Values op_with_outputs(std::string type, Values inputs, Attributes attributes,
                       const std::vector<DType>& dtypes) {
  const auto term = std::make_shared<Term>();
  term->node = {
      std::move(type), {}, std::vector<std::string>(dtypes.size()), std::move(attributes)};
  term->is_in_body = std::ranges::any_of(
      inputs, [](const Value& input) { return input && input.term->is_in_body; });
  term->inputs = std::move(inputs);
  Values outputs;
  for (const DType dtype : dtypes) outputs.push_back({term, dtype, outputs.size()});
  return outputs;
}

Value op(std::string type, Values inputs, Attributes attributes, std::optional<DType> dtype) {
  const DType result = dtype.value_or(inputs.at(0).dtype);
  return op_with_outputs(std::move(type), std::move(inputs), std::move(attributes), {result})[0];
}

Value binary(std::string type, const Operand& a, const Operand& b) {
  const bool compares = type == "Equal" || type == "Greater" || type == "Less";
  return op(std::move(type), {a.like(b), b.like(a)}, {},
            compares ? std::optional(DType::Bool) : std::nullopt);
}

Value clamp(const Value& x, const Operand& low, const Operand& high) {
  return maximum(minimum(x, high), low);
}

Value select(const Value& condition, const Operand& a, const Operand& b) {
  const Value chosen = a.like(b);
  return op("Where", {condition, chosen, b.like(a)}, {}, chosen.dtype);
}

Value cast(const Value& x, DType dtype) {
  return x.dtype == dtype ? x : op("Cast", {x}, {{"to", onnx_type_code(dtype)}}, dtype);
}

Value reduce(std::string type, const Value& x, int64_t axis, bool keeps_axis) {
  return op(std::move(type), {x, integers({axis})}, {{"keepdims", int64_t{keeps_axis}}});
}

Value shape_of(const Value& x) { return op("Shape", {x}, {}, DType::Int64); }
Value size_of(const Value& x, int64_t axis) { return gather(shape_of(x), axis); }
Value reshape(const Value& x, const Shape& shape) { return op("Reshape", {x, integers(shape)}); }
Value squeeze(const Value& x, const Shape& axes) { return op("Squeeze", {x, integers(axes)}); }

Value unsqueeze(const Value& x, const Shape& axes) {
  return axes.empty() ? x : op("Unsqueeze", {x, integers(axes)});
}

Value along(const Value& vector, int64_t axis, int64_t rank) {
  return unsqueeze(vector, axes_between(1, rank - axis));
}

Value transpose(const Value& x, const Shape& order) {
  return std::ranges::is_sorted(order) ? x : op("Transpose", {x}, {{"perm", order}});
}

Value concat(Values parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : op("Concat", std::move(parts), {{"axis", axis}});
}

Value slice(const Value& x, int64_t axis, int64_t start, int64_t end) {
  return op("Slice", {x, integers({start}), integers({end}), integers({axis})});
}

Value reversed(const Value& x, int64_t axis) {
  return op("Slice", {x, integers({-1}), integers({-kOpenEnd}), integers({axis}), integers({-1})});
}

Value gather(const Value& x, const Operand& indices, int64_t axis) {
  return op("Gather", {x, indices.like(0)}, {{"axis", axis}});
}

Value range(const Operand& start, const Operand& end, const Operand& step) {
  return op("Range", {start.like(0), end.like(0), step.like(0)});
}

Value spread_over_axes(const Value& values, const Value& axes, int64_t rank, int64_t otherwise) {
  return op("ScatterElements", {integers(Shape(rank, otherwise)), axes, values});
}

Value Site::in(size_t input) const {
  if (!has(input)) return {};
  return {std::make_shared<Term>(Term{{.outputs = {node.input(input)}}}),
          type(input).dtype.value_or(DType::Float32)};
}

Value Site::scalar_in(size_t input) const {
  return sizes(input) == Shape() ? in(input) : reshape(in(input), {});
}

Value Site::size(size_t input, int64_t axis) const {
  const int64_t known = known_size(input, axis);
  return known >= 0 ? Operand(known).like(0) : size_of(in(input), axis);
}

void Site::out(const Value& value, size_t output) const {
  if (!wants(output)) return;
  // The output keeps its name, and with it the type that the graph knows.
  builder.add("Identity", {emit(value)});
  builder.name_last_output(node.output(output));
}

Value Site::body_input(DType dtype, std::vector<Dim> dims) const {
  const std::string name = builder.fresh(builder.prefix + "/step");
  builder.graph().types[name] = {dtype, std::move(dims)};
  return {std::make_shared<Term>(Term{.node = {.outputs = {name}}, .is_in_body = true}), dtype};
}

Body Site::body(const Values& inputs, const Values& outputs) const {
  Body inner;
  for (const Value& input : inputs) inner.inputs.push_back(emit(input));
  for (const Value& output : outputs) inner.outputs.push_back(emit(output, &inner));
  return inner;
}

std::string Site::emit(const Value& value, Body* inner) const {
  if (!value) return {};
  Term& term = *value.term;
  std::vector<std::string>& names = term.node.outputs;
  if (names[0].empty() && term.constant)
    names[0] = builder.constant(builder.prefix + "/constant", *term.constant);
  if (!names[0].empty()) return names[value.output];
  for (const Value& input : term.inputs) term.node.inputs.push_back(emit(input, inner));
  for (std::string& name : names) name = builder.fresh(builder.prefix + "/" + term.node.op);
  builder.graph().types[names[value.output]] = {value.dtype, term.dims};
  expect(inner != nullptr || !term.is_in_body, "a body's values to stay within it");
  (term.is_in_body ? inner->nodes : builder.nodes).push_back(term.node);
  return names[value.output];
}

}  // namespace snugfit::decompose
