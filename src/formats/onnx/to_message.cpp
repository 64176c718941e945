#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "formats/onnx/messages.h"
#include "formats/onnx/versions.h"
#include "formats/onnx/wire.h"
#include "graph/editing.h"
#include "model/state_record.h"

namespace snugfit::onnx_format {
namespace {

using ::onnx::AttributeProto;

void restore(google::protobuf::MessageLite& message, const std::string& opaque) {
  expect(message.ParseFromString(opaque), "a message that we serialized to parse");
}

::onnx::TensorProto inline_tensor(const std::string& name, const Tensor& tensor) {
  ::onnx::TensorProto message = tensor_header(name, tensor.dtype(), tensor.shape());
  message.set_raw_data(text_of(tensor.bytes().span()));
  return message;
}

class Writer {
 public:
  Writer(const Graph& graph, Purpose purpose) : graph_(graph), purpose_(purpose) {}

  void write_body(const Body& body, ::onnx::GraphProto& message) {
    restore(message, body.opaque);
    if (message.name().empty()) message.set_name("graph");
    std::unordered_map<std::string, ::onnx::ValueInfoProto> notes;
    for (const auto& note : message.value_info()) notes[note.name()] = note;
    message.clear_value_info();
    for (const std::string& input : body.inputs)
      describe(input, input, *message.add_input() = notes[input]);
    const std::unordered_set<std::string_view> outputs(body.outputs.begin(), body.outputs.end());
    std::unordered_set<std::string_view> unreturned;
    for (const Node& node : body.nodes) {
      write_node(node, *message.add_node());
      for (const std::string& output : node.outputs) {
        if (outputs.contains(output))
          unreturned.insert(output);
        else if (const auto type = graph_.types.find(output);
                 type != graph_.types.end() && (type->second.dtype || !type->second.opaque.empty()))
          describe(output, output, *message.add_value_info());
      }
    }
    for (const std::string& output : body.outputs) {
      // A nested body must make each of its outputs itself.
      const bool is_own = &body == &graph_.main || unreturned.erase(output) > 0;
      const std::string name = is_own ? output : fmt::format("{}/returned_{}", output, ++copies_);
      if (!is_own) write_node({"Identity", {output}, {name}}, *message.add_node());
      describe(name, output, *message.add_output() = notes[output]);
    }
  }

 private:
  void describe(const std::string& name, const std::string& value,
                ::onnx::ValueInfoProto& info) const {
    info.set_name(name);
    const ValueType type = graph_.type_of(value);
    if (!type.dtype) {
      if (!type.opaque.empty()) restore(*info.mutable_type(), type.opaque);
      return;
    }
    auto& tensor = *info.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(static_cast<int32_t>(onnx_type_code(*type.dtype)));
    if (type.dims) set_dims(*tensor.mutable_shape(), *type.dims);
  }

  void write_attribute(const Attribute& attribute, AttributeProto& message) {
    if (const auto* integer = std::get_if<int64_t>(&attribute)) {
      message.set_type(AttributeProto::INT);
      message.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&attribute)) {
      message.set_type(AttributeProto::FLOAT);
      message.set_f(*real);
    } else if (const auto* text = std::get_if<std::string>(&attribute)) {
      message.set_type(AttributeProto::STRING);
      message.set_s(*text);
    } else if (const auto* integers = std::get_if<Shape>(&attribute)) {
      message.set_type(AttributeProto::INTS);
      message.mutable_ints()->Assign(integers->begin(), integers->end());
    } else if (const auto* reals = std::get_if<std::vector<float>>(&attribute)) {
      message.set_type(AttributeProto::FLOATS);
      message.mutable_floats()->Assign(reals->begin(), reals->end());
    } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute)) {
      message.set_type(AttributeProto::STRINGS);
      for (const std::string& each : *texts) message.add_strings(each);
    } else if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
      message.set_type(AttributeProto::TENSOR);
      *message.mutable_t() = inline_tensor("", *tensor);
    } else if (const auto* body = std::get_if<Body>(&attribute)) {
      message.set_type(AttributeProto::GRAPH);
      write_body(*body, *message.mutable_g());
    } else {
      restore(message, std::get<OpaqueAttribute>(attribute).message);
    }
  }

  void write_node(const Node& node, ::onnx::NodeProto& message) {
    if (!node.opaque.empty()) restore(message, node.opaque);
    const bool is_unknown = node.domain == kUnknownFormDomain;
    message.set_op_type(is_unknown && purpose_ == Purpose::Inference ? "Unknown" : node.op);
    // ONNX Runtime refuses two nodes of one name.
    if (!node.name.empty() && node_names_.insert(node.name).second) message.set_name(node.name);
    if (!node.domain.empty() && !is_unknown) message.set_domain(node.domain);
    for (const std::string& input : node.inputs) message.add_input(input);
    for (const std::string& output : node.outputs) message.add_output(output);
    for (const auto& [key, attribute] : node.attributes) {
      AttributeProto& written = *message.add_attribute();
      write_attribute(attribute, written);
      written.set_name(key);
    }
  }

  const Graph& graph_;
  Purpose purpose_;
  std::unordered_set<std::string> node_names_;
  int64_t copies_ = 0;
};

}  // namespace

void set_dims(::onnx::TensorShapeProto& shape, const std::vector<Dim>& dims) {
  for (const Dim& dim : dims) {
    auto& written = *shape.add_dim();
    if (dim.is_known())
      written.set_dim_value(dim.size);
    else if (!dim.symbol.empty())
      written.set_dim_param(dim.symbol);
  }
}

::onnx::TensorProto tensor_header(const std::string& name, DType dtype, const Shape& shape) {
  ::onnx::TensorProto message;
  message.set_name(name);
  message.set_data_type(static_cast<int32_t>(onnx_type_code(dtype)));
  message.mutable_dims()->Assign(shape.begin(), shape.end());
  return message;
}

void add_external_entry(::onnx::TensorProto& tensor, std::string_view key, std::string_view value) {
  tensor.set_data_location(::onnx::TensorProto::EXTERNAL);
  auto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

::onnx::ModelProto to_message(const Graph& graph, Purpose purpose,
                              std::vector<NamedTensor>& large) {
  ::onnx::ModelProto model;
  restore(model, graph.opaque);
  if (graph.opaque.empty()) model.set_producer_name("snugfit");
  model.set_ir_version(ir_version_of(graph));
  for (const auto& [domain, version] : graph.opsets) {
    auto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  std::map<std::string, std::string> metadata = graph.metadata;
  record_states(graph.states, metadata);
  for (const auto& [key, value] : metadata) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  Writer(graph, purpose).write_body(graph.main, *model.mutable_graph());
  const auto add = [&](const std::string& name, const Tensor& tensor) {
    if (tensor.size_bytes() > kLargestInlineBytes)
      large.push_back({name, tensor});
    else
      *model.mutable_graph()->add_initializer() = inline_tensor(name, tensor);
  };
  for (const auto& [name, tensor] : graph.constants) add(name, tensor);
  if (purpose != Purpose::Inference)
    for (const auto& [name, tensor] : graph.input_defaults) add(name, tensor);
  return model;
}

}  // namespace snugfit::onnx_format
