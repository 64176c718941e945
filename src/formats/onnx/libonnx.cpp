#include "formats/onnx/libonnx.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/inference_guards.h"
#include "formats/onnx/inference_repairs.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/versions.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/expand_einsum.h"

namespace snugfit::onnx_format {
namespace {

::onnx::ModelProto skeleton(const Graph& graph, Purpose purpose, std::vector<NamedTensor>& large) {
  for_each_node(graph.main, [&](const Node& node) { require_operands(node, graph); });
  ::onnx::ModelProto model = to_message(graph, purpose, large);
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

void infer_with_libonnx(Graph& graph) {
  std::vector<NamedTensor> large;
  ::onnx::ModelProto model = skeleton(graph, Purpose::Inference, large);
  repeat_small_constants(*model.mutable_graph(), graph, false);

  try {
    const ::onnx::ShapeInferenceOptions lenient(/*check_type_val=*/false, /*strict_mode_val=*/0,
                                                /*data_prop_val=*/true);
    const BoundedSchemas schemas;
    ::onnx::shape_inference::InferShapes(model, &schemas, lenient);
  } catch (const std::exception&) {  // what was inferred until then holds
  }
  collect_types(model.graph(), graph);
}

/// ONNX Runtime's own inference crashes on these.
void require_equal_ellipses(const Graph& graph) {
  const auto has_ellipsis = [](const Node& node) {
    return node.is("Einsum") && node.inputs.size() > 1 &&
           node.get<std::string>("equation", "").find("...") != std::string::npos;
  };
  if (!any_node(graph, has_ellipsis)) return;
  Graph typed = graph;
  infer_with_libonnx(typed);
  for_each_node(typed.main, [&](const Node& node) {
    if (has_ellipsis(node) && has_unequal_ellipses(node, typed))
      fail("the ellipses of {} stand for different numbers of axes", node.label());
  });
}

/// The node's definition, as a graph with the node's own input and output names.
std::optional<Graph> definition_of(const Node& node, const Graph& graph) {
  Graph alone{.main = {.nodes = {node}}, .opsets = graph.opsets};
  // These are older than their definitions, which use no op that has changed since opset 11.
  if (is_any(node, {"Shrink", "Softsign", "ThresholdedRelu"}))
    alone.opsets[""] = std::max<int64_t>(graph.opset(), 18);
  const ::onnx::OpSchema* schema = schema_of(node, alone);
  if (schema == nullptr || has_bodies(node) ||
      !(schema->HasFunction() || schema->HasContextDependentFunction()))
    return std::nullopt;
  for (const std::string& input : node.inputs) {
    if (input.empty() || alone.types.contains(input)) continue;
    alone.main.inputs.push_back(input);
    alone.types[input] = graph.type_of(input);
  }
  std::ranges::copy_if(node.outputs, std::back_inserter(alone.main.outputs),
                       [](const std::string& name) { return !name.empty(); });
  std::vector<NamedTensor> none;
  ::onnx::ModelProto model = to_message(alone, Purpose::Running, none);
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
  } catch (const std::exception&) {  // the node stays, to be refused by name
  }
  return std::nullopt;
}

}  // namespace

std::string serialize_skeleton(const Graph& graph, std::vector<NamedTensor>& large) {
  require_equal_ellipses(graph);
  ::onnx::ModelProto model = skeleton(graph, Purpose::Running, large);
  // The runtime refuses a newer stamp than its own, even on a model that uses nothing new.
  constexpr int64_t kOldestRuntimesVersion = 10;
  model.set_ir_version(std::min(model.ir_version(),
                                std::max(ir_version_for(graph.opset()), kOldestRuntimesVersion)));
  return model.SerializeAsString();
}

void infer_types(Graph& graph) {
  infer_with_libonnx(graph);
  if (complete_element_types(graph)) {
    infer_with_libonnx(graph);
    complete_element_types(graph);
  }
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
