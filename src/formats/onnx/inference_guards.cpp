#include "formats/onnx/inference_guards.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "formats/onnx/inference_repairs.h"

namespace snugfit::onnx_format {
namespace {

/// Values are followed through vectors that hold shapes or pads, and no longer ones.
constexpr int64_t kLongestFollowed = 2 * limits::kRank;

/// Inference and the lowerings divide by some attributes, and multiply sizes by others.
void require_in_range(const Node& node, const std::string& key, std::span<const int64_t> values) {
  static const std::set<std::string> kFactors{"blocksize",    "dilations",    "group",
                                              "kernel_shape", "kv_num_heads", "num_groups",
                                              "num_outputs",  "q_num_heads",  "strides"};
  if (key == "starts" || key == "ends" || key == "start" || key == "end") return;  // are clamped
  const bool is_factor = kFactors.contains(key);
  const int64_t most = is_factor ? limits::kWindow : limits::kElements;
  const int64_t least = is_factor ? 1 : -most;
  for (const int64_t value : values)
    if (value < least || value > most)
      fail("{} has {} in \"{}\", which must be from {} to {}", node.label(), value, key, least,
           most);
}

void require_kernel(const Node& node, const Graph& graph) {
  const auto input = graph.type_of(node.input(0)).dims;
  const auto weight = graph.type_of(node.input(1)).dims;
  if (weight && (weight->size() < 3 || (input && input->size() != weight->size())))
    fail("{} has a weight of rank {}, which does not suit its input", node.label(), weight->size());
}

template <typename Context, typename Test>
bool any_input_shape(const Context& context, size_t first, const Test& test) {
  for (size_t i = first; i < context.getNumInputs(); ++i)
    if (const ::onnx::TypeProto* type = context.getInputType(i);
        type != nullptr && test(type->tensor_type().shape()))
      return true;
  return false;
}

bool is_long_vector(const ::onnx::TensorShapeProto& shape) {
  return shape.dim_size() == 1 && shape.dim(0).dim_value() > kLongestFollowed;
}

bool has_too_many_axes(const ::onnx::TensorShapeProto& shape) {
  return std::cmp_greater(shape.dim_size(), limits::kRank);
}

/// The first input whose length becomes a rank; SIZE_MAX if there is none.
size_t shape_input(const ::onnx::OpSchema& schema) {
  if (schema.Name() == "ConstantOfShape") return 0;
  const auto is_shape = [](const auto& input) { return input.GetName().ends_with("shape"); };
  const auto found = std::ranges::find_if(schema.inputs(), is_shape);
  return found == schema.inputs().end() ? SIZE_MAX
                                        : static_cast<size_t>(found - schema.inputs().begin());
}

::onnx::OpSchema with_bounds(const ::onnx::OpSchema& schema) {
  ::onnx::OpSchema bounded = schema;
  if (schema.has_type_and_shape_inference_function())
    bounded.TypeAndShapeInferenceFunction(
        [infer = schema.GetTypeAndShapeInferenceFunction(), op = schema.Name(),
         shape = shape_input(schema)](::onnx::InferenceContext& context) {
          if (any_input_shape(context, 0, has_too_many_axes) ||
              any_input_shape(context, shape, is_long_vector))
            return;
          op == "Einsum" ? infer_einsum(context) : infer(context);
          use_runtime_sizes(op, context);
        });
  if (schema.has_data_propagation_function())
    bounded.PartialDataPropagationFunction(
        [follow = schema.GetDataPropagationFunction(),
         reads_values = schema.Name() != "Shape"](::onnx::DataPropagationContext& context) {
          if (!reads_values || !any_input_shape(context, 0, is_long_vector)) follow(context);
        });
  return bounded;
}

}  // namespace

const ::onnx::OpSchema* schema_of(const Node& node, const Graph& graph) {
  const auto opset = graph.opsets.find(node.domain);
  if (opset == graph.opsets.end()) return nullptr;
  return ::onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset->second), node.domain);
}

void require_operands(const Node& node, const Graph& graph) {
  const ::onnx::OpSchema* schema = schema_of(node, graph);
  if (schema == nullptr) return;
  if (std::ssize(node.inputs) < schema->min_input() ||
      std::ssize(node.inputs) > schema->max_input() ||
      std::ssize(node.outputs) < schema->min_output() ||
      std::ssize(node.outputs) > schema->max_output())
    fail("{} has the wrong number of inputs or outputs", node.label());
  for (size_t i = 0; i < std::min(node.inputs.size(), schema->inputs().size()); ++i)
    if (node.inputs[i].empty() && schema->inputs()[i].GetOption() == ::onnx::OpSchema::Single)
      fail("{} lacks its input \"{}\"", node.label(), schema->inputs()[i].GetName());
  for (const auto& [key, attribute] : schema->attributes())
    if (attribute.required && !node.attributes.contains(key))
      fail("{} lacks its attribute \"{}\"", node.label(), key);
  if (!node.domain.empty()) return;
  if (node.op.starts_with("Conv")) require_kernel(node, graph);
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* one = std::get_if<int64_t>(&attribute)) require_in_range(node, key, {one, 1});
    if (const auto* many = std::get_if<Shape>(&attribute)) require_in_range(node, key, *many);
  }
}

const ::onnx::OpSchema* BoundedSchemas::GetSchema(const std::string& op, int opset,
                                                  const std::string& domain) const {
  const ::onnx::OpSchema* schema = ::onnx::OpSchemaRegistry::Schema(op, opset, domain);
  if (schema == nullptr) return nullptr;
  auto known = bounded_.find(schema);
  if (known == bounded_.end()) known = bounded_.emplace(schema, with_bounds(*schema)).first;
  return &known->second;
}

}  // namespace snugfit::onnx_format
