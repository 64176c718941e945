#include "formats/onnx/decoding_record.h"

#include "base/json.h"
#include "codec/rotation.h"
#include "formats/onnx/versions.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

#include <algorithm>
#include <array>
#include <bit>

namespace snugfit::onnx_format {
namespace {

constexpr const char* kRecordKey = "snugfit.weights";
constexpr int kVersion = 3;
/// In the order of `Ops`.
constexpr std::array<std::string_view, 4> kOpsNames{"fastest", "guarded", "weight-only",
                                                    "standard"};

DType float_type(const SortedJson& name) {
  const std::optional<DType> dtype = dtype_named(name.get<std::string>());
  if (!dtype || !is_float(*dtype)) fail("{} is no float type", name.dump());
  return *dtype;
}

Encoding read_encoding(const SortedJson& fields) {
  const Shape shape = json_integers(fields.at("shape"));
  const Shape axes = json_integers(fields.at("axes"));
  const auto is_axis = [&](int64_t axis) { return axis >= 0 && axis < std::ssize(shape); };
  if (element_count(shape) == 0 || axes.size() != 2 || axes[0] == axes[1] || !is_axis(axes[0]) ||
      !is_axis(axes[1]))
    fail("bad axes");
  Encoding encoding{parse_scheme(fields.at("scheme").get<std::string>()),
                    Layout(shape, static_cast<int>(axes[0]), static_cast<int>(axes[1])),
                    float_type(fields.at("table")), float_type(fields.at("dtype"))};
  if (fit_groups(encoding.scheme, encoding.layout) != encoding.scheme) fail("bad groups");
  if (fields.value("bounded", false)) encoding.table_form = TableForm::BoundedPairs;
  encoding.is_rotated = fields.value("rotated", false);
  if (encoding.is_rotated && !can_rotate(encoding)) fail("bad rotation");
  return encoding;
}

/// Version 1 stored codes of 3, 5, 6 and 7 bits in the next power of two. They are read as that
/// wider scheme, for which a palette lacks only entries that no code uses.
void widen_as_version_1_did(const std::string& name, Encoding& encoding, Graph& graph) {
  const int levels = encoding.levels();
  encoding.scheme.bits =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(encoding.scheme.bits)));
  const auto palettes = graph.constants.find(name + ".p");
  if (!encoding.scheme.has_palettes() || palettes == graph.constants.end()) return;
  if (palettes->second.count() != encoding.palette_count() * levels) fail("bad palettes");
  const std::vector<float> entries = to_floats(palettes->second);
  std::vector<float> wider;
  for (size_t first = 0; first < entries.size(); first += levels)
    for (int i = 0; i < encoding.levels(); ++i)
      wider.push_back(entries[first + std::min(i, levels - 1)]);
  palettes->second = float_tensor(encoding.table_type, {std::ssize(wider)}, wider);
}

PackedWeight read_weight(const std::string& name, const SortedJson& fields, int version,
                         Graph& graph) {
  Encoding encoding = read_encoding(fields);
  if (version == 1) widen_as_version_1_did(name, encoding, graph);
  const Storage storage{fields.value("signed", false), fields.value("columns", false)};
  const bool has_bytes = encoding.scheme.is_integer() && encoding.scheme.bits == 8;
  if ((storage.is_signed || storage.by_columns) && !has_bytes) fail("bad storage");
  return PackedWeight(encoding, storage);
}

SortedJson weight_fields(const PackedWeight& packed) {
  const Encoding& encoding = packed.encoding();
  SortedJson fields{{"scheme", format_as(encoding.scheme)},
                    {"shape", encoding.layout.shape()},
                    {"axes", {encoding.layout.out_axis(), encoding.layout.in_axis()}},
                    {"table", name_of(encoding.table_type)},
                    {"dtype", name_of(encoding.decoded_type)}};
  if (packed.storage().is_signed) fields["signed"] = true;
  if (packed.storage().by_columns) fields["columns"] = true;
  if (encoding.table_form == TableForm::BoundedPairs) fields["bounded"] = true;
  if (encoding.is_rotated) fields["rotated"] = true;
  return fields;
}

/// An empty list means no more than an attribute that is left out, so it is not recorded.
SortedJson node_fields(const Node& node) {
  SortedJson attributes = SortedJson::object();
  for (const auto& [key, attribute] : node.attributes) {
    const auto add = [&attributes, &key = key]<typename Value>(const Value& value) {
      if constexpr (!std::is_same_v<Value, Tensor> && !std::is_same_v<Value, Body> &&
                    !std::is_same_v<Value, OpaqueAttribute>)
        if (const SortedJson written(value); !written.empty()) attributes[key] = written;
    };
    std::visit(add, attribute);
  }
  return {
      {"op", node.op}, {"name", node.name}, {"inputs", node.inputs}, {"attributes", attributes}};
}

Attribute read_attribute(const SortedJson& value) {
  const bool is_list = value.is_array();
  const SortedJson& first = is_list ? value.at(0) : value;
  if (first.is_string())
    return is_list ? Attribute(value.get<std::vector<std::string>>()) : value.get<std::string>();
  if (first.is_number_float())
    return is_list ? Attribute(value.get<std::vector<float>>()) : value.get<float>();
  return is_list ? Attribute(json_integers(value)) : value.get<int64_t>();
}

Node read_node(const SortedJson& fields) {
  Node node{.op = fields.at("op").get<std::string>(),
            .inputs = fields.at("inputs").get<std::vector<std::string>>(),
            .name = fields.at("name").get<std::string>()};
  for (const auto& attribute : fields.at("attributes").items())
    node.attributes[attribute.key()] = read_attribute(attribute.value());
  return node;
}

/// A replaced node is recorded under this name.
std::string key_of(const Node& node) {
  const auto found = std::ranges::find_if_not(node.outputs, &std::string::empty);
  return found != node.outputs.end() ? *found : "";
}

void restore_node(const SortedJson& fields, const Node& last, GraphBuilder& builder) {
  Node original = read_node(fields);
  original.outputs = last.outputs;
  // Before version 3, this mark was the only record of a path.
  if (original.attributes.erase("transposed") > 0 && original.inputs.size() > 1)
    original.inputs[1] = builder.add("Transpose", {original.inputs[1]});
  for (const SortedJson& step : fields.value("paths", SortedJson::array())) {
    const auto operand = step.at("operand").get<size_t>();
    if (operand >= original.inputs.size()) fail("bad operand");
    const Node node = read_node(step);
    original.inputs[operand] = builder.add(node.op, {original.inputs[operand]}, node.attributes);
  }
  builder.nodes.push_back(std::move(original));
}

Ops read_ops(const SortedJson& record, const PackedWeights& weights, const Graph& graph) {
  if (record.contains("ops")) {
    const auto* name = std::ranges::find(kOpsNames, record.at("ops").get<std::string>());
    if (name == kOpsNames.end()) fail("bad ops");
    return static_cast<Ops>(name - kOpsNames.begin());
  }
  // Before version 3, --standard-ops shows only in weights that MatMulNBits could have read.
  const bool suits_kernel = std::ranges::any_of(weights, [](const auto& entry) {
    return entry.second.kernel_block() > 0 && entry.second.encoding().layout.shape().size() == 2;
  });
  return suits_kernel && !uses_runtime_ops(graph) ? Ops::Standard : Ops::Guarded;
}

StoredWeights undo(Graph& graph, const SortedJson& record) {
  const int64_t version = record.at("version").get<int64_t>();
  if (version < 1 || version > kVersion) fail("a later version");
  StoredWeights stored;
  for (const auto& item : record.at("weights").items()) {
    const std::string& name = item.key();
    const PackedWeight packed = read_weight(name, item.value(), static_cast<int>(version), graph);
    for (const Entry& entry : packed.entries()) {
      const Tensor* part = graph.constant(name + entry.name);
      if (part == nullptr || part->dtype() != entry.dtype || part->shape() != entry.shape)
        fail("a part is missing");
      stored.parts[name].push_back({entry.name, *part});
    }
    graph.constants[name] = packed.decode(stored.parts[name]);
    stored.packed.emplace(name, packed);
  }
  stored.ops = read_ops(record, stored.packed, graph);
  stored.exact_inputs = record.value("exact_inputs", std::set<std::string>());
  const SortedJson& replaced = record.at("replaced");
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!node.name.starts_with(kDecodingPrefix)) return false;
    if (replaced.contains(key_of(node))) restore_node(replaced.at(key_of(node)), node, builder);
    return true;
  });
  check_graph(graph);
  remove_dead_code(graph);
  if (!uses_runtime_ops(graph)) graph.opsets.erase(std::string(kRuntimeDomain));
  return stored;
}

}  // namespace

void record_decoding(Graph& graph, const PackedWeights& weights, const WeightForms& forms,
                     const std::vector<ReplacedNode>& replaced) {
  SortedJson record{{"version", kVersion},
                    {"ops", kOpsNames.at(static_cast<size_t>(forms.ops()))},
                    {"weights", SortedJson::object()},
                    {"replaced", SortedJson::object()}};
  if (!forms.exact_inputs().empty()) record["exact_inputs"] = forms.exact_inputs();
  for (const auto& [name, packed] : weights) record["weights"][name] = weight_fields(packed);
  for (const auto& [node, paths] : replaced) {
    SortedJson& fields = record["replaced"][key_of(node)] = node_fields(node);
    for (const auto& [operand, path] : paths)
      for (const Node& step : path)
        fields["paths"].emplace_back(node_fields(step))["operand"] = operand;
  }
  graph.metadata[kRecordKey] = record.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

StoredWeights remove_decoding_nodes(Graph& graph) {
  const auto entry = graph.metadata.extract(kRecordKey);
  if (!entry) return {};
  try {
    return reading_json("the record", [&] {
      Graph plain = graph;
      StoredWeights stored = undo(plain, parse_sorted_json(entry.mapped()));
      graph = std::move(plain);
      return stored;
    });
  } catch (const Error&) {
    return {};  // the decoding nodes are ordinary ONNX, and still compute the right thing
  }
}

}  // namespace snugfit::onnx_format
