#include "formats/onnx/libonnx.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "formats/onnx/messages.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit::onnx_format {
namespace {

::onnx::ModelProto skeleton(const Graph& graph, std::vector<NamedTensor>& large) {
  ::onnx::ModelProto model = to_message(graph, large);
  for (const auto& [name, tensor] : large) {
    ::onnx::TensorProto& initializer = *model.mutable_graph()->add_initializer() =
        tensor_header(name, tensor.dtype(), tensor.shape());
    add_external_entry(initializer, "location", "in_memory");
  }
  return model;
}

void collect_types(const ::onnx::GraphProto& body, Graph& graph) {
  for (const auto* infos : {&body.input(), &body.value_info(), &body.output()})
    for (const auto& info : *infos)
      if (ValueType type = to_value_type(info.type()); type.dtype || !type.opaque.empty())
        graph.types[info.name()] = std::move(type);
  for (const auto& node : body.node())
    for (const auto& attribute : node.attribute())
      if (attribute.has_g()) collect_types(attribute.g(), graph);
}

/// libonnx shows a nested body the types of outer constants but not their values.
void repeat_small_constants(::onnx::GraphProto& body, const Graph& graph, bool is_nested) {
  std::unordered_set<std::string> repeated;
  for (auto& node : *body.mutable_node()) {
    for (std::string& input : *node.mutable_input()) {
      const Tensor* tensor = is_nested ? graph.constant(input) : nullptr;
      if (tensor == nullptr || tensor->count() > 64) continue;
      input += "/repeated";
      if (!repeated.insert(input).second) continue;
      ::onnx::TensorProto& copy = *body.add_initializer() =
          tensor_header(input, tensor->dtype(), tensor->shape());
      copy.set_raw_data(text_of(tensor->bytes().span()));
    }
    for (auto& attribute : *node.mutable_attribute())
      if (attribute.has_g()) repeat_small_constants(*attribute.mutable_g(), graph, true);
  }
}

const ::onnx::OpSchema* schema_of(const Node& node, const Graph& graph) {
  const auto opset = graph.opsets.find(node.domain);
  if (opset == graph.opsets.end()) return nullptr;
  return ::onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset->second), node.domain);
}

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

/// libonnx's inference trusts a node to have the operands and attributes that its op requires.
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
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* one = std::get_if<int64_t>(&attribute)) require_in_range(node, key, {one, 1});
    if (const auto* many = std::get_if<Shape>(&attribute)) require_in_range(node, key, *many);
  }
}

/// The node's definition, as a graph with the node's own input and output names.
std::optional<Graph> definition_of(const Node& node, const Graph& graph) {
  const ::onnx::OpSchema* schema = schema_of(node, graph);
  if (schema == nullptr || has_bodies(node) ||
      !(schema->HasFunction() || schema->HasContextDependentFunction()))
    return std::nullopt;
  Graph alone{.main = {.nodes = {node}}, .opsets = graph.opsets};
  for (const std::string& input : node.inputs) {
    if (input.empty() || alone.types.contains(input)) continue;
    alone.main.inputs.push_back(input);
    alone.types[input] = graph.type_of(input);
  }
  std::ranges::copy_if(node.outputs, std::back_inserter(alone.main.outputs),
                       [](const std::string& name) { return !name.empty(); });
  std::vector<NamedTensor> none;
  ::onnx::ModelProto model = to_message(alone, none);
  // A definition refers to attributes that the node may leave at their defaults.
  for (const auto& [key, attribute] : schema->attributes())
    if (!node.attributes.contains(key) && attribute.default_value.has_type())
      *model.mutable_graph()->mutable_node(0)->add_attribute() = attribute.default_value;
  try {
    ::onnx::inliner::InlineSelectedFunctions(
        model, *::onnx::inliner::FunctionIdSet::Create({{node.domain, node.op}}), nullptr);
    std::vector<std::string> warnings;
    Graph definition = to_graph(model, {}, warnings);
    const auto is_same_op = [&](const Node& inner) { return inner.op == node.op; };
    if (std::ranges::none_of(definition.main.nodes, is_same_op)) return definition;
  } catch (const std::exception&) {  // the node stays, to be refused
                                     // by name
  }
  return std::nullopt;
}

}  // namespace

std::string serialize_skeleton(const Graph& graph, std::vector<NamedTensor>& large) {
  return skeleton(graph, large).SerializeAsString();
}

void infer_types(Graph& graph) {
  std::vector<NamedTensor> large;
  ::onnx::ModelProto model = skeleton(graph, large);
  repeat_small_constants(*model.mutable_graph(), graph, false);
  for_each_node(graph.main, [&](const Node& node) { require_operands(node, graph); });
  try {
    const ::onnx::ShapeInferenceOptions lenient(/*check_type_val=*/false, /*strict_mode_val=*/0,
                                                /*data_prop_val=*/true);
    ::onnx::shape_inference::InferShapes(model, ::onnx::OpSchemaRegistry::Instance(), lenient);
  } catch (const std::exception&) {  // what was inferred until then holds
  }
  collect_types(model.graph(), graph);
}

bool expand_definitions(Graph& graph, const std::function<bool(const Node&)>& wanted) {
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (node.is("CastLike") && wanted(node)) {  // which definitions use throughout
      const std::optional<DType> dtype = graph.type_of(node.input(1)).dtype;
      if (!dtype) return false;
      builder.cast(node.input(0), *dtype);
      builder.name_last_output(node.output());
      return true;
    }
    std::optional<Graph> definition = wanted(node) ? definition_of(node, graph) : std::nullopt;
    if (!definition) return false;
    std::unordered_map<std::string, std::string> names{{"", ""}};
    for (const auto* own : {&node.inputs, &node.outputs})
      for (const std::string& name : *own) names[name] = name;
    for (const auto& [name, tensor] : definition->constants)
      names[name] = builder.constant(builder.prefix + "/" + name, tensor);
    const auto rename = [&](std::string& name) {
      const auto [known, is_new] = names.try_emplace(name);
      if (is_new) known->second = builder.fresh(builder.prefix + "/" + name);
      name = known->second;
    };
    for_each_body(definition->main, [&](Body& body) {
      std::ranges::for_each(body.inputs, rename);
      std::ranges::for_each(body.outputs, rename);
      for (Node& inner : body.nodes) {
        std::ranges::for_each(inner.inputs, rename);
        std::ranges::for_each(inner.outputs, rename);
        inner.name.clear();
      }
    });
    builder.nodes = std::move(definition->main.nodes);
    return true;
  });
}

}  // namespace snugfit::onnx_format
