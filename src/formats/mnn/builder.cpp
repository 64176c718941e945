#include "formats/mnn/builder.h"

#include <algorithm>

#include "base/error.h"
#include "formats/mnn/ops.h"

namespace snugfit::mnn {
namespace {

/// Equal for ops that must give equal results; empty for one that is never shared.
std::string identity_of(const Op& op) {
  constexpr int64_t kSmallBytes = 1024;
  for (const OpKind kind :
       {op::kInput, op::kIdentity, op::kWhile, op::kRandomNormal, op::kRandomUniform})
    if (op.kind == kind) return {};
  if (op.is_convolution()) return {};  // a bias or an activation may yet be folded into it
  std::string key =
      fmt::format("{} {} {} {} {} ", op.kind.type, fmt::underlying(op.order), op.inputs,
                  op.rows ? op.rows->constant + 1 : 0, fmt::underlying(op.part));
  if (!op.literal) return key + serialize(op.parameters).bytes;
  key += fmt::format("{} {} ", op.literal->dtype(), op.literal->shape());
  if (op.literal->size_bytes() > kSmallBytes) return key + fmt::to_string(op.literal->source_id());
  return key.append(text_of(op.literal->bytes().span()));
}

std::vector<bool> kinds_of(const Values& values) {
  std::vector<bool> kinds;
  for (const Value& value : values) kinds.push_back(value.is_float);
  return kinds;
}

// Where a body's input must be converted to or from fp16, MNN does that again only if the tensor
// has another address than the last one, and forgets addresses only between runs of the model. So a
// body that is entered twice in a run could read old values. Its inputs therefore travel between
// ops that always compute in 32 bits: reductions over an extra axis, or sums of integers.

Value sent(Value x) {
  return x.is_float ? reduce(Reduction::Sum, unsqueeze(x, {0}), {0}, true) : x;
}

Value received(Value x) { return x.is_float ? reduce(Reduction::Sum, x, {0}, false) : x; }

}  // namespace

Builder::Builder(Net& net) : net_(net) {}

Values Builder::add(Op op, const Values& inputs, const std::vector<bool>& outputs_are_float) {
  for (const Value& input : inputs) op.inputs.push_back(local(input).id);
  const std::string key = identity_of(op);
  auto& known = open_.back().known_ops;
  if (const auto found = known.find(key); found != known.end()) {
    op.outputs = found->second;
  } else {
    for (size_t i = 0; i < outputs_are_float.size(); ++i) {
      const TensorId id = std::ssize(net_.tensor_names);
      std::string name = fmt::format("{}:{}", prefix, id);
      while (reserved_names_.contains(name)) name += '_';
      net_.tensor_names.push_back(std::move(name));
      origins_[id] = {open_.back().index, graph().ops.size()};
      op.outputs.push_back(id);
    }
    if (!key.empty()) known[key] = op.outputs;
    graph().ops.push_back(op);
  }
  Values outputs;
  for (size_t i = 0; i < op.outputs.size(); ++i)
    outputs.push_back({this, op.outputs[i], outputs_are_float[i]});
  return outputs;
}

Value Builder::add(OpKind kind, const Values& inputs, bool is_float, Table parameters) {
  return add({kind, std::move(parameters)}, inputs, {is_float}).front();
}

Op& Builder::producer(Value value) {
  const Origin origin = origins_.at(value.id);
  return net_.graphs[origin.graph].ops[origin.op];
}

Value Builder::local(Value value) {
  if (!value) fail("an input that it needs is missing");
  const auto origin = origins_.find(value.id);
  if (origin == origins_.end() || origin->second.graph == open_.back().index) return value;
  if (const auto found = open_.back().passed_in.find(value.id);
      found != open_.back().passed_in.end())
    return found->second;
  Value inner;
  if (Op op = producer(value); op.kind == op::kConst) {
    op.outputs.clear();
    inner = add(std::move(op), {}, {value.is_float}).front();
  } else {
    inner = body_input(value.is_float);
    open_.back().outer_values.push_back(value);
  }
  return open_.back().passed_in[value.id] = inner;
}

Value Builder::literal(const Tensor& tensor) {
  return add({.kind = op::kConst, .literal = tensor}, {}, {tensor.dtype() == DType::Float32})
      .front();
}

Value Builder::scalar(double value, bool is_float) {
  if (is_float)
    return literal(Tensor::of(DType::Float32, {}, std::vector{static_cast<float>(value)}));
  const double clamped = std::clamp<double>(value, INT32_MIN, INT32_MAX);
  return literal(Tensor::of(DType::Int32, {}, std::vector{static_cast<int32_t>(clamped)}));
}

Value Builder::integers(const Shape& values) {
  std::vector<int32_t> words;
  for (const int64_t value : values) {
    if (!std::in_range<int32_t>(value)) fail("{} does not fit MNN's 32-bit integers", value);
    words.push_back(static_cast<int32_t>(value));
  }
  return literal(Tensor::of(DType::Int32, {std::ssize(values)}, std::move(words)));
}

Value Builder::input(Type type, const std::optional<Shape>& sizes) {
  Table parameters;
  parameters.integer(input_field::Type, fmt::underlying(type))
      .byte(input_field::Order, fmt::underlying(Order::Nchw));
  if (sizes) parameters.integers(input_field::Dims, *sizes);
  const Value value = add(op::kInput, {}, type == Type::Float, std::move(parameters));
  graph().inputs.push_back(value.id);
  return value;
}

Value Builder::body_input(bool is_float) {
  const Value value = input(is_float ? Type::Float : Type::Int32, std::nullopt);
  if (!open_.back().is_reentered) return value;
  return is_float ? received(value) : value + 0;
}

Values Builder::while_op(Values inputs, bool repeats,
                         const std::function<Values(const Values&)>& body) {
  const bool is_reentered = open_.back().may_repeat;
  const size_t own = inputs.size() - 2;
  open_.push_back({net_.graphs.size(), repeats || is_reentered, is_reentered});
  net_.graphs.emplace_back();
  Values arguments;
  for (const Value& outer : inputs) arguments.push_back(body_input(outer.is_float));
  Values outputs = body(arguments);
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = local(is_reentered && i >= 1 && i <= own ? sent(outputs[i]) : outputs[i]);

  // What the body uses of the graph around it is carried too, unchanged.
  const Values outer = open_.back().outer_values;
  Values passed_on;
  for (size_t i = 0; i < outer.size(); ++i)
    passed_on.push_back({this, graph().inputs[inputs.size() + i], outer[i].is_float});
  inputs.insert(inputs.end(), outer.begin(), outer.end());
  const auto after_own = static_cast<ptrdiff_t>(own);
  outputs.insert(outputs.begin() + 1 + after_own, passed_on.begin(), passed_on.end());
  for (const Value& output : outputs) graph().outputs.push_back(output.id);
  const std::string name = Net::graph_name(open_.back().index);
  open_.pop_back();

  if (is_reentered) std::ranges::transform(inputs, inputs.begin(), sent);
  outputs.erase(outputs.begin());
  Values results =
      add({op::kWhile, Table().text(while_field::Body, name)}, inputs, kinds_of(outputs));
  results.erase(results.begin() + after_own, results.begin() + after_own + std::ssize(outer));
  for (size_t i = 0; is_reentered && i < own; ++i) results[i] = received(results[i]);
  return results;
}

Values Builder::loop(Value steps, Value condition, const Values& carried,
                     const std::function<Values(const Values&)>& body) {
  Values inputs{steps, condition};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  return while_op(std::move(inputs), /*repeats=*/true, body);
}

// MNN never forgets the addresses of an If's inputs, so in fp16 a branch could read those of an
// earlier run. Each branch is a loop of one step or none instead, which replaces what it is given.
Values Builder::branch(Value condition, size_t count, const std::function<Values()>& then_body,
                       const std::function<Values()>& else_body) {
  const auto once_if = [&](Value is_taken, Values given, const std::function<Values()>& body) {
    given.insert(given.begin(), {scalar(1, false), is_taken});
    return while_op(std::move(given), /*repeats=*/false, [&](const Values&) {
      Values outputs = body();
      if (outputs.size() != count) fail("its branches differ in their outputs");
      outputs.insert(outputs.begin(), scalar(0, false));
      return outputs;
    });
  };
  const Values first = once_if(condition, Values(count, scalar(0, true)), then_body);
  Values second = once_if(1 - condition, first, else_body);
  if (kinds_of(first) != kinds_of(second)) fail("its branches differ in their outputs");
  return second;
}

}  // namespace snugfit::mnn
