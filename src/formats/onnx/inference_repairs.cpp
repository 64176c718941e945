#include "formats/onnx/inference_repairs.h"

#include <onnx/defs/tensor_proto_util.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "formats/onnx/inference_guards.h"
#include "formats/onnx/messages.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/expand_einsum.h"
#include "graph/resize.h"
#include "graph/window.h"

namespace snugfit::onnx_format {
namespace {

using Context = ::onnx::InferenceContext;

Shape list_of(Context& context, const std::string& key, const Shape& otherwise) {
  const ::onnx::AttributeProto* attribute = context.getAttribute(key);
  return attribute != nullptr ? Shape(attribute->ints().begin(), attribute->ints().end())
                              : otherwise;
}

/// With -1 for each unknown size. Empty if the rank is unknown.
Shape input_sizes(Context& context, size_t input) {
  const ::onnx::TypeProto* type =
      input < context.getNumInputs() ? context.getInputType(input) : nullptr;
  return type != nullptr ? to_value_type(*type).sizes().value_or(Shape()) : Shape();
}

/// Of every output. A negative size is unknown.
void set_size(Context& context, size_t rank, size_t axis, int64_t size) {
  for (size_t i = 0; i < context.getNumOutputs(); ++i) {
    ::onnx::TypeProto& type = *context.getOutputType(i);
    if (!type.tensor_type().has_shape()) continue;
    auto& shape = *type.mutable_tensor_type()->mutable_shape();
    while (std::cmp_less(shape.dim_size(), rank)) shape.add_dim();
    auto& dim = *shape.mutable_dim(static_cast<int>(axis));
    dim.Clear();
    if (size >= 0) dim.set_dim_value(size);
  }
}

/// A node with the attributes that describe its window.
Node windowed_node(Context& context) {
  Node node{.attributes = {{"auto_pad", ::onnx::getAttribute(context, "auto_pad", "NOTSET")}}};
  for (const char* key :
       {"dilations", "kernel_shape", "output_padding", "output_shape", "pads", "strides"})
    if (context.getAttribute(key) != nullptr) node.attributes[key] = list_of(context, key, {});
  return node;
}

void size_pool(Context& context, const Shape& sizes) {
  Window window(windowed_node(context));
  const bool rounds_up = ::onnx::getAttribute(context, "ceil_mode", 0) != 0;
  for (size_t i = 0; window.axes() + 2 == sizes.size() && i < window.axes(); ++i) {
    if (sizes[i + 2] < 0) continue;
    window.resolve_pool_padding(i, sizes[i + 2]);
    set_size(context, sizes.size(), i + 2, window.count(i, sizes[i + 2], rounds_up));
  }
}

void size_transposed_convolution(Context& context, const Shape& sizes) {
  const Shape weight = input_sizes(context, 1);
  if (weight.size() != sizes.size() || weight.size() < 3) return;
  Node node = windowed_node(context);
  const Shape wanted = node.get("output_shape", Shape());
  node.attributes.erase("output_shape");
  Window window(node, {weight.begin() + 2, weight.end()});
  window.resolve_cropping(node, sizes);
  for (size_t i = 0; i < window.axes(); ++i) {
    if (wanted.size() >= window.axes())
      set_size(context, sizes.size(), i + 2, wanted[wanted.size() - window.axes() + i]);
    else if (sizes[i + 2] >= 0)
      set_size(context, sizes.size(), i + 2, window.transposed_size(i, sizes[i + 2]));
  }
}

void size_resize(Context& context, const Shape& sizes) {
  std::vector<float> scales;
  if (const ::onnx::AttributeProto* listed = context.getAttribute("scales")) {
    scales.assign(listed->floats().begin(), listed->floats().end());
  } else if (context.getNumInputs() > 1) {
    // Before opset 11 the scales are the second input, and the last.
    const ::onnx::TensorProto* given = context.getInputData(context.getNumInputs() == 2 ? 1 : 2);
    if (given != nullptr && given->data_type() == ::onnx::TensorProto::FLOAT)
      scales = ::onnx::ParseData<float>(given);
  }
  const int64_t rank = std::ssize(sizes);
  const Shape axes = list_of(context, "axes", axes_between(0, rank));
  for (size_t i = 0; scales.size() == axes.size() && i < axes.size(); ++i) {
    if (axes[i] < -rank || axes[i] >= rank) continue;
    const int64_t axis = (axes[i] + rank) % rank;
    if (sizes[axis] >= 0) set_size(context, rank, axis, resized_size(sizes[axis], scales[i]));
  }
}

/// Gives each operand the type that another with the same constraint has.
bool share_types(const Node& node, Graph& graph) {
  const auto is_untyped = [&](const std::string& name) {
    if (name.empty() || graph.constants.contains(name)) return false;
    const auto found = graph.types.find(name);
    return found == graph.types.end() || (!found->second.dtype && found->second.opaque.empty());
  };
  if (!node.domain.empty() || (std::ranges::none_of(node.inputs, is_untyped) &&
                               std::ranges::none_of(node.outputs, is_untyped)))
    return false;
  const ::onnx::OpSchema* schema = schema_of(node, graph);
  if (schema == nullptr) return false;
  std::map<std::string, std::vector<std::string>> groups;
  const auto add = [&](const auto& formals, const std::vector<std::string>& names) {
    for (size_t i = 0; i < names.size() && !formals.empty(); ++i)
      if (const auto& formal = formals[std::min(i, formals.size() - 1)]; formal.GetIsHomogeneous())
        groups[formal.GetTypeStr()].push_back(names[i]);
  };
  add(schema->inputs(), node.inputs);
  add(schema->outputs(), node.outputs);
  bool changed = false;
  for (const auto& [constraint, names] : groups) {
    std::optional<DType> dtype;
    for (const std::string& name : names)
      if (!dtype) dtype = graph.type_of(name).dtype;
    for (const std::string& name : names) {
      if (!dtype || !is_untyped(name)) continue;
      graph.types[name].dtype = dtype;
      changed = true;
    }
  }
  return changed;
}

}  // namespace

void use_runtime_sizes(const std::string& op, Context& context) {
  try {
    if (op == "MaxPool" || op == "AveragePool" || op == "LpPool")
      size_pool(context, input_sizes(context, 0));
    if (op == "ConvTranspose") size_transposed_convolution(context, input_sizes(context, 0));
  } catch (const Error&) {  // a window that is not valid keeps the sizes that libonnx gave it
  }
  if (op == "Resize" || op == "Upsample") size_resize(context, input_sizes(context, 0));
}

void infer_einsum(Context& context) {
  ::onnx::propagateElemTypeFromInputToOutput(context, 0, 0);
  std::vector<ValueType> inputs;
  for (size_t i = 0; i < context.getNumInputs(); ++i) {
    const ::onnx::TypeProto* type = context.getInputType(i);
    inputs.push_back(type != nullptr ? to_value_type(*type) : ValueType());
  }
  const auto dims = einsum_dims(::onnx::getAttribute(context, "equation", ""), inputs);
  if (dims) set_dims(*context.getOutputType(0)->mutable_tensor_type()->mutable_shape(), *dims);
}

bool complete_element_types(Graph& graph) {
  if (!any_node(graph, [&](const Node& node) { return schema_of(node, graph) == nullptr; }))
    return false;
  std::vector<const Node*> nodes;
  for_each_node(graph.main, [&](const Node& node) { nodes.push_back(&node); });
  bool changed = false;
  for (const Node* node : nodes) changed = share_types(*node, graph) || changed;
  for (const Node* node : nodes | std::views::reverse)
    changed = share_types(*node, graph) || changed;
  return changed;
}

}  // namespace snugfit::onnx_format
