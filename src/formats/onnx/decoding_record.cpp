#include "formats/onnx/decoding_record.h"

#include "base/json.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

#include <bit>

namespace snugfit::onnx_format {
namespace {

constexpr const char* kRecordKey = "snugfit.weights";
constexpr int kVersion = 2;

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

std::map<std::string, Decoded> undo(Graph& graph, const SortedJson& record) {
  std::map<std::string, Decoded> weights;
  for (const auto& item : record.at("weights").items()) {
    Decoded& decoded = weights[item.key()] = {read_encoding(item.value())};
    if (record.at("version") == 1) widen_as_version_1_did(item.key(), decoded.encoding, graph);
    for (const Entry& entry : stored_parts(decoded.encoding)) {
      const Tensor* part = graph.constant(item.key() + entry.name);
      if (part == nullptr || part->dtype() != entry.dtype || part->shape() != entry.shape)
        fail("a part is missing");
      decoded.parts.push_back({entry.name, *part});
    }
    graph.constants[item.key()] = decoded.encoding.scheme.is_float()
                                      ? cast(decoded.parts[0].tensor, decoded.encoding.decoded_type)
                                      : PackedWeight(decoded.encoding).decode(decoded.parts);
  }
  const SortedJson& replaced = record.at("replaced");
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!node.name.starts_with(kDecodingPrefix)) return false;
    if (!replaced.contains(node.output())) return true;
    const SortedJson& fields = replaced.at(node.output());
    Node original{fields.at("op").get<std::string>(),
                  fields.at("inputs").get<std::vector<std::string>>(),
                  node.outputs,
                  {},
                  fields.at("name").get<std::string>()};
    for (const auto& attribute : fields.at("attributes").items())
      original.attributes[attribute.key()] = attribute.value().get<int64_t>();
    if (original.attributes.erase(std::string(kTransposedMark)) > 0 && original.inputs.size() > 1)
      original.inputs[1] = builder.add("Transpose", {original.inputs[1]});
    builder.nodes.push_back(std::move(original));
    return true;
  });
  check_graph(graph);
  remove_dead_code(graph);
  if (!any_node(graph, [](const Node& node) { return node.domain == kRuntimeDomain; }))
    graph.opsets.erase(std::string(kRuntimeDomain));
  return weights;
}

}  // namespace

void record_decoding(Graph& graph, const Encodings& encodings, const std::vector<Node>& replaced) {
  SortedJson record{
      {"version", kVersion}, {"weights", SortedJson::object()}, {"replaced", SortedJson::object()}};
  for (const auto& [name, encoding] : encodings)
    record["weights"][name] = {{"scheme", format_as(encoding.scheme)},
                               {"shape", encoding.layout.shape()},
                               {"axes", {encoding.layout.out_axis(), encoding.layout.in_axis()}},
                               {"table", name_of(encoding.table_type)},
                               {"dtype", name_of(encoding.decoded_type)}};
  for (const Node& node : replaced) {
    SortedJson attributes = SortedJson::object();
    for (const auto& [key, attribute] : node.attributes)
      if (const auto* integer = std::get_if<int64_t>(&attribute)) attributes[key] = *integer;
    record["replaced"][node.output()] = {
        {"op", node.op}, {"name", node.name}, {"inputs", node.inputs}, {"attributes", attributes}};
  }
  graph.metadata[kRecordKey] = record.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

std::map<std::string, Decoded> remove_decoding_nodes(Graph& graph) {
  const auto entry = graph.metadata.extract(kRecordKey);
  if (!entry) return {};
  try {
    return reading_json("the record", [&] {
      const SortedJson record = parse_sorted_json(entry.mapped());
      if (record.at("version") != 1 && record.at("version") != kVersion) fail("a later version");
      Graph plain = graph;
      std::map<std::string, Decoded> weights = undo(plain, record);
      graph = std::move(plain);
      return weights;
    });
  } catch (const Error&) {
    return {};  // the decoding nodes are ordinary ONNX, and still compute the right thing
  }
}

}  // namespace snugfit::onnx_format
