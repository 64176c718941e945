#include <algorithm>
#include <unordered_set>

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/sort_nodes.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "model/state_record.h"

namespace snugfit::onnx_format {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;

template <typename Field>
Bytes field_bytes(const Field& field) {
  return Bytes::owning(std::vector<typename Field::value_type>(field.begin(), field.end()));
}

/// Narrow types come as one integer for each element, or for each byte of packed elements.
template <typename Field>
Bytes low_bytes(const Field& field, int64_t width) {
  std::string bytes;
  for (const auto value : field)
    bytes.append(reinterpret_cast<const char*>(&value), std::min<size_t>(width, sizeof value));
  return Bytes::owning(std::move(bytes));
}

Bytes inline_bytes(const TensorProto& tensor, DType dtype) {
  if (tensor.has_raw_data()) return Bytes::owning(std::string(tensor.raw_data()));
  if (tensor.float_data_size() > 0) return field_bytes(tensor.float_data());
  if (tensor.double_data_size() > 0) return field_bytes(tensor.double_data());
  if (tensor.int64_data_size() > 0) return field_bytes(tensor.int64_data());
  const int64_t width = bytes_for(dtype, 1);
  return tensor.uint64_data_size() > 0 ? low_bytes(tensor.uint64_data(), width)
                                       : low_bytes(tensor.int32_data(), width);
}

std::string standard_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

bool reads_as_weight(const Node& node, const std::string& name) {
  if (is_any(node, {"Gather", "Transpose", "QuantizeLinear", "DequantizeLinear"}))
    return node.input(0) == name;
  if (is_any(node, {"QLinearConv", "QLinearMatMul"})) return node.input(3) == name;
  return node.input(1) == name &&
         (node.domain == kRuntimeDomain ||
          is_any(node, {"Conv", "ConvInteger", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM",
                        "MatMul", "MatMulInteger", "RNN"}));
}

/// Whether some initializers are weights, and each of those is an input too.
bool lists_every_weight(const Graph& graph, const std::vector<std::string>& initializers) {
  const GraphIndex index(graph);
  const std::unordered_set<std::string> inputs(graph.main.inputs.begin(), graph.main.inputs.end());
  bool has_weights = false;
  for (const std::string& name : initializers) {
    const Tensor* tensor = graph.constant(name);
    const auto reads = [&](const Node* user) { return reads_as_weight(*user, name); };
    if (tensor == nullptr || tensor->rank() < 2 || std::ranges::none_of(index.users(name), reads))
      continue;
    if (!inputs.contains(name)) return false;
    has_weights = true;
  }
  return has_weights;
}

class Reader {
 public:
  Reader(const TensorLoader& load, std::vector<std::string>& warnings)
      : load_(load), warnings_(warnings) {}

  Graph run(::onnx::ModelProto& model) {
    graph_.opsets.clear();
    for (const auto& opset : model.opset_import())
      graph_.opsets[standard_domain(opset.domain())] = opset.version();
    if (!model.has_graph() || graph_.opsets.empty())
      fail("has no graph or no opset; it may be damaged or cut short");
    graph_.opsets.try_emplace("", 11);
    for (const auto& entry : model.metadata_props()) graph_.metadata[entry.key()] = entry.value();
    for (const auto& initializer : model.graph().initializer())
      initializers_.push_back(initializer.name());
    sort_nodes(*model.mutable_graph());
    graph_.main = read_body(*model.mutable_graph(), true);
    settle_defaults(model.ir_version());
    graph_.states =
        states_among(recorded_states(graph_.metadata), graph_.main.inputs, graph_.main.outputs);
    graph_.metadata.erase(kStatesKey);
    model.clear_graph();
    model.clear_opset_import();
    model.clear_metadata_props();
    graph_.opaque = model.SerializeAsString();
    check_graph(graph_);
    return std::move(graph_);
  }

 private:
  using Scope = std::unordered_map<std::string, std::string>;

  /// Sibling bodies may use one name for different values; a Graph's names are unique.
  std::string define(const std::string& name) {
    if (name.empty()) return name;
    if (const auto own = scopes_.back().find(name); own != scopes_.back().end()) return own->second;
    std::string unique = name;
    while (!used_.insert(unique).second) unique = fmt::format("{}_{}", name, ++renames_);
    return scopes_.back()[name] = unique;
  }

  std::string resolve(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope)
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    return name;
  }

  /// Nothing for strings, which stay in their message.
  std::optional<Tensor> read_tensor(const TensorProto& tensor) const {
    return in_context(fmt::format("tensor \"{}\"", tensor.name()), [&]() -> std::optional<Tensor> {
      const std::optional<DType> dtype = onnx_type(tensor.data_type());
      if (!dtype) fail("has the unknown type {}", tensor.data_type());
      if (dtype == DType::String) return std::nullopt;
      const Shape shape(tensor.dims().begin(), tensor.dims().end());
      return tensor.external_data_size() > 0 ? load_(tensor, *dtype, shape)
                                             : Tensor(*dtype, shape, inline_bytes(tensor, *dtype));
    });
  }

  Attribute read_attribute(AttributeProto& attribute) {
    switch (attribute.type()) {
      case AttributeProto::INT: return int64_t{attribute.i()};
      case AttributeProto::FLOAT: return attribute.f();
      case AttributeProto::STRING: return std::string(attribute.s());
      case AttributeProto::INTS: return Shape(attribute.ints().begin(), attribute.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
      case AttributeProto::GRAPH: return read_body(*attribute.mutable_g(), false);
      case AttributeProto::TENSOR:
        if (std::optional<Tensor> tensor = read_tensor(attribute.t())) return std::move(*tensor);
        [[fallthrough]];
      default: return OpaqueAttribute{attribute.SerializeAsString()};
    }
  }

  static std::optional<Tensor> constant_of(const Node& node) {
    if (!node.is("Constant") || node.attributes.size() != 1) return std::nullopt;
    const Attribute& value = node.attributes.begin()->second;
    if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
    if (const auto* number = std::get_if<int64_t>(&value))
      return Tensor::of(DType::Int64, {}, Shape{*number});
    if (const auto* number = std::get_if<float>(&value))
      return float_tensor(DType::Float32, {}, {*number});
    if (const auto* list = std::get_if<Shape>(&value))
      return Tensor::of(DType::Int64, {std::ssize(*list)}, *list);
    if (const auto* list = std::get_if<std::vector<float>>(&value))
      return float_tensor(DType::Float32, {std::ssize(*list)}, *list);
    return std::nullopt;
  }

  void read_node(::onnx::NodeProto& message, Body& body) {
    Node node{.op = message.op_type(),
              .name = message.name(),
              .domain = standard_domain(message.domain())};
    for (const std::string& input : message.input()) node.inputs.push_back(resolve(input));
    for (const std::string& output : message.output()) node.outputs.push_back(define(output));
    for (AttributeProto& attribute : *message.mutable_attribute())
      node.attributes[attribute.name()] = read_attribute(attribute);
    if (std::optional<Tensor> value = constant_of(node)) {
      graph_.constants[node.output()] = std::move(*value);
      return;
    }
    message.clear_op_type();
    message.clear_name();
    message.clear_domain();
    message.clear_input();
    message.clear_output();
    message.clear_attribute();
    node.opaque = message.SerializeAsString();
    body.nodes.push_back(std::move(node));
  }

  /// Strings and sparse tensors become Constant nodes, which hold their messages as they are.
  void read_initializers(const ::onnx::GraphProto& message, Body& body) {
    const auto add_node = [&](const std::string& name, AttributeProto& attribute, const char* key,
                              AttributeProto::AttributeType type) {
      attribute.set_name(key);
      attribute.set_type(type);
      body.nodes.push_back({"Constant",
                            {},
                            {define(name)},
                            {{key, OpaqueAttribute{attribute.SerializeAsString()}}}});
    };
    for (const TensorProto& initializer : message.initializer()) {
      if (std::optional<Tensor> tensor = read_tensor(initializer)) {
        graph_.constants[define(initializer.name())] = std::move(*tensor);
        continue;
      }
      AttributeProto attribute;
      *attribute.mutable_t() = initializer;
      add_node(initializer.name(), attribute, "value", AttributeProto::TENSOR);
    }
    for (const auto& initializer : message.sparse_initializer()) {
      AttributeProto attribute;
      *attribute.mutable_sparse_tensor() = initializer;
      add_node(initializer.values().name(), attribute, "sparse_value",
               AttributeProto::SPARSE_TENSOR);
    }
  }

  /// The doc strings and metadata of a body's inputs and outputs, which its opaque message keeps.
  std::vector<::onnx::ValueInfoProto> notes_on_ports(const ::onnx::GraphProto& message) const {
    std::vector<::onnx::ValueInfoProto> notes;
    for (const auto* ports : {&message.input(), &message.output()}) {
      for (const auto& port : *ports) {
        if (port.doc_string().empty() && port.metadata_props_size() == 0) continue;
        notes.push_back(port);
        notes.back().set_name(resolve(port.name()));
        notes.back().clear_type();
      }
    }
    return notes;
  }

  /// An input that has an initializer takes it as its default value. But before IR version 4 every
  /// constant had to be listed as an input, and some exporters still list them all.
  void settle_defaults(int64_t ir_version) {
    std::vector<std::string>& inputs = graph_.main.inputs;
    std::vector<std::string> listed;
    std::ranges::copy_if(inputs, std::back_inserter(listed),
                         [&](const std::string& name) { return graph_.constants.contains(name); });
    if (listed.empty()) return;
    if (ir_version >= 4 && !lists_every_weight(graph_, initializers_)) {
      for (const std::string& name : listed) {
        if (!graph_.types[name].dtype) graph_.types[name] = graph_.type_of(name);
        graph_.input_defaults.insert(graph_.constants.extract(name));
      }
      return;
    }
    std::erase_if(inputs, [&](const std::string& name) { return graph_.constants.contains(name); });
    constexpr size_t kShown = 5;
    if (ir_version >= 4)
      warnings_.push_back(fmt::format(
          "it lists all its weights as inputs, so its inputs with default values are taken as "
          "constants: {}{}",
          fmt::join(std::span(listed).first(std::min(listed.size(), kShown)), ", "),
          listed.size() > kShown ? fmt::format(" and {} more", listed.size() - kShown) : ""));
  }

  Body read_body(::onnx::GraphProto& message, bool is_main) {
    Body body;
    scopes_.emplace_back();
    read_initializers(message, body);
    for (const auto& input : message.input()) {
      if (!is_main || !scopes_.back().contains(input.name()) ||
          graph_.constants.contains(input.name()))
        body.inputs.push_back(define(input.name()));
    }
    if (is_main)  // its names are the ones that users know, so they are never the ones renamed
      for (const auto& node : message.node())
        for (const std::string& output : node.output()) define(output);
    for (::onnx::NodeProto& node : *message.mutable_node()) read_node(node, body);
    for (const auto& output : message.output()) body.outputs.push_back(resolve(output.name()));
    for (const auto* infos : {&message.value_info(), &message.output(), &message.input()})
      for (const auto& info : *infos)
        if (scopes_.back().contains(info.name()))
          graph_.types[resolve(info.name())] = to_value_type(info.type());
    const auto notes = notes_on_ports(message);
    scopes_.pop_back();
    message.clear_node();
    message.clear_initializer();
    message.clear_sparse_initializer();
    message.clear_input();
    message.clear_output();
    message.mutable_value_info()->Assign(notes.begin(), notes.end());
    body.opaque = message.SerializeAsString();
    return body;
  }

  const TensorLoader& load_;
  std::vector<std::string>& warnings_;
  Graph graph_;
  std::vector<Scope> scopes_;
  std::unordered_set<std::string> used_;
  std::vector<std::string> initializers_;  ///< of the main graph
  int64_t renames_ = 0;
};

}  // namespace

ValueType to_value_type(const ::onnx::TypeProto& type) {
  if (!type.has_tensor_type()) return {.opaque = type.SerializeAsString()};
  ValueType result{onnx_type(type.tensor_type().elem_type())};
  if (!type.tensor_type().has_shape()) return result;
  result.dims.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    const bool is_size =
        dim.has_dim_value() && dim.dim_value() >= 0 && dim.dim_value() <= limits::kElements;
    result.dims->push_back({is_size ? dim.dim_value() : -1, dim.dim_param()});
  }
  return result;
}

Graph to_graph(::onnx::ModelProto& model, const TensorLoader& load,
               std::vector<std::string>& warnings) {
  return Reader(load, warnings).run(model);
}

}  // namespace snugfit::onnx_format
