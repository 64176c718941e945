#include "formats/mnn/builder.h"

#include <algorithm>

#include "base/error.h"

namespace snugfit::mnn {
namespace {

/// Equal for ops that must give equal results; empty for one that is never shared.
std::string identity_of(const Op& op) {
  constexpr int64_t kSmallBytes = 1024;
  for (const OpKind kind :
       {op::kInput, op::kIdentity, op::kIf, op::kWhile, op::kRandomNormal, op::kRandomUniform})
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
    inner = input(value.is_float ? Type::Float : Type::Int32, std::nullopt);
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

void Builder::open() {
  open_.push_back({net_.graphs.size()});
  net_.graphs.emplace_back();
}

Builder::OpenGraph Builder::close(const Values& outputs) {
  for (const Value& output : outputs) {
    const TensorId id = local(output).id;
    graph().outputs.push_back(id);
  }
  OpenGraph closed = std::move(open_.back());
  open_.pop_back();
  return closed;
}

Values Builder::branch(Value condition, const std::function<Values()>& then_body,
                       const std::function<Values()>& else_body) {
  Table parameters;
  Values inputs{condition};
  std::vector<Table> input_names(1);
  std::vector<std::vector<bool>> kinds;
  for (const int slot : {if_field::Then, if_field::Else}) {
    open();
    const Values outputs = slot == if_field::Then ? then_body() : else_body();
    const OpenGraph closed = close(outputs);
    kinds.push_back(kinds_of(outputs));
    parameters.text(slot, Net::graph_name(closed.index));
    inputs.insert(inputs.end(), closed.outer_values.begin(), closed.outer_values.end());
    for (const TensorId id : net_.graphs[closed.index].inputs)
      input_names.push_back(Table().texts(0, {net_.tensor_names[id]}));
  }
  if (kinds.front() != kinds.back()) fail("its branches differ in their outputs");
  parameters.tables(if_field::InputNames, std::move(input_names));
  return add({op::kIf, std::move(parameters)}, inputs, kinds.front());
}

Values Builder::loop(Value steps, Value condition, const Values& carried,
                     const std::function<Values(const Values&)>& body) {
  Values inputs{steps, condition};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  open();
  Values arguments;
  for (const Value& outer : inputs)
    arguments.push_back(input(outer.is_float ? Type::Float : Type::Int32, std::nullopt));
  Values outputs = body(arguments);
  for (Value& output : outputs) output = local(output);
  // What the body uses of the graph around it is carried too, unchanged.
  const Values outer = open_.back().outer_values;
  const auto own = std::ssize(carried);
  inputs.insert(inputs.end(), outer.begin(), outer.end());
  outputs.insert(outputs.begin() + 1 + own, outer.begin(), outer.end());
  const std::string name = Net::graph_name(close(outputs).index);
  outputs.erase(outputs.begin());
  Values results =
      add({op::kWhile, Table().text(while_field::Body, name)}, inputs, kinds_of(outputs));
  results.erase(results.begin() + own, results.begin() + own + std::ssize(outer));
  return results;
}

}  // namespace snugfit::mnn
