#include "nn/network.h"

#include "base/cast.h"

namespace snugfit::nn {

Network::Network(Graph& graph, Weights* weights, int64_t opset)
    : GraphBuilder(graph), weights_(weights) {
  graph.opsets[""] = opset;
}

Value Network::input(const std::string& name, DType dtype, const std::vector<Dim>& dims) {
  graph().main.inputs.push_back(name);
  const ValueType& type = graph().types[name] = {dtype, dims};
  return {this, name, dtype, *type.sizes()};
}

void Network::output(const std::string& name, const Value& value) {
  if (nodes.empty() || nodes.back().output() != value.name) add("Identity", {value.name});
  name_last_output(name);
  graph().main.outputs.push_back(name);
  graph().types[name] = ValueType::of(value.dtype, value.shape);
}

Value Network::weight(const std::string& name, const Shape& shape) {
  const auto [stored_name, values] = weights_->take(name, shape);
  const Tensor* shared = graph().constant(stored_name);
  if (shared != nullptr && shared->shape() == shape)
    return {this, stored_name, values.dtype(), shape};
  return table(stored_name, values);
}

Value Network::table(const std::string& name, Tensor values) {
  return {this, constant(name, values), values.dtype(), values.shape()};
}

Value Network::number(double value, DType dtype) {
  if (is_float(dtype)) return {this, scalar(dtype, static_cast<float>(value)), dtype, {}};
  const Tensor whole = Tensor::of(DType::Int64, {}, Shape{static_cast<int64_t>(value)});
  return table(prefix + "/integer", snugfit::cast(whole, dtype));
}

Value Network::integer_list(const Shape& values) {
  return {this, integers(values), DType::Int64, {std::ssize(values)}};
}

Value Network::op(std::string op, const std::vector<Value>& inputs, Shape shape,
                  std::map<std::string, Attribute> attributes) {
  std::vector<std::string> names;
  for (const Value& input : inputs) names.push_back(input.name);
  return {this, add(std::move(op), std::move(names), std::move(attributes)), inputs.front().dtype,
          std::move(shape)};
}

}  // namespace snugfit::nn
