#include "architectures/fastconformer/network.h"

#include "base/cast.h"

namespace snugfit::fastconformer {

std::string Network::input(const std::string& name, DType dtype, const Shape& shape,
                           const char* time_symbol) {
  graph().main.inputs.push_back(name);
  ValueType& type = graph().types[name] = ValueType::of(dtype, shape);
  for (Dim& dim : *type.dims)
    if (!dim.is_known()) dim.symbol = time_symbol;
  return name;
}

void Network::output(const std::string& name, DType dtype, const Shape& shape) {
  name_last_output(name);
  graph().main.outputs.push_back(name);
  graph().types[name] = ValueType::of(dtype, shape);
}

std::string Network::weight(const std::string& name, const Shape& shape) {
  const auto [stored_name, values] = weights_.take(name, shape);
  const Tensor* shared = graph().constant(stored_name);
  return shared != nullptr && shared->shape() == shape ? stored_name
                                                       : constant(stored_name, values);
}

std::string Network::linear(const std::string& layer, const std::string& x, int64_t inputs,
                            int64_t outputs, bool has_bias) {
  prefix = layer;
  std::vector<std::string> operands{x, weight(layer + ".weight", {outputs, inputs})};
  if (has_bias) operands.push_back(weight(layer + ".bias", {outputs}));
  return add("Gemm", operands, {{"transB", int64_t{1}}});
}

std::string Network::slice(const std::string& x, int64_t axis, const std::string& begin,
                           const std::string& end) {
  return add("Slice", {x, begin, end, integers({axis})});
}

std::string Network::size_of(const std::string& x, int64_t axis) {
  return add("Gather", {add("Shape", {x}), integers({axis})});
}

std::string Network::valid_places(const std::string& size, int64_t step, const std::string& length,
                                  int64_t margin) {
  const auto integer = [&](int64_t value) {
    return constant(prefix + "/integer",
                    Tensor::of(DType::Int32, {}, std::vector{static_cast<int32_t>(value)}));
  };
  const std::string end =
      add("Add", {cast(add_with_axes("Squeeze", size, {0}), DType::Int32), integer(margin)});
  return add("Less", {add("Range", {integer(margin), end, integer(step)}), length});
}

std::string Network::count(const std::string& flags) {
  return add_with_axes("ReduceSum", cast(flags, DType::Int32), {0});
}

}  // namespace snugfit::fastconformer
