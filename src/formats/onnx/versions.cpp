#include "formats/onnx/versions.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/onnx/inference_guards.h"
#include "graph/op_kinds.h"

namespace snugfit::onnx_format {
namespace {

/// The first release of ONNX Runtime, as 1.`minor`, with each newest opset and IR version.
struct Release {
  int minor;
  int64_t opset;
  int64_t ir_version;
};
constexpr auto kReleases = std::to_array<Release>({{0, 11, 6},
                                                   {3, 12, 7},
                                                   {6, 13, 7},
                                                   {8, 14, 7},
                                                   {9, 15, 8},
                                                   {11, 16, 8},
                                                   {12, 17, 8},
                                                   {14, 18, 8},
                                                   {15, 19, 9},
                                                   {17, 20, 9},
                                                   {18, 21, 10},
                                                   {21, 22, 10},
                                                   {23, 23, 11},
                                                   {24, 25, 13}});

/// The first release with one of ONNX Runtime's own ops; 0 if we do not know it.
int first_release_with(const Node& node) {
  if (node.op == "MatMulNBits") {
    const int64_t bits = node.integer("bits", 4);
    if (bits == 4) return node.inputs.size() > 4 ? 18 : 17;
    return bits == 8 && node.integer("block_size", 0) < 128 ? 22 : 23;
  }
  if (node.op == "GatherBlockQuantized") return node.attributes.contains("bits") ? 23 : 20;
  static const std::map<std::string, int> kFirstReleases{
      {"DynamicQuantizeLSTM", 7},  {"DynamicQuantizeMatMul", 4}, {"GroupQueryAttention", 17},
      {"MatMulIntegerToFloat", 4}, {"MultiHeadAttention", 14},   {"QGemm", 9},
      {"QLinearSoftmax", 13},      {"QLinearWhere", 14},         {"RotaryEmbedding", 17}};
  const auto found = kFirstReleases.find(node.op);
  return found != kFirstReleases.end() ? found->second : 0;
}

int64_t newest_known_opset() {
  return ::onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

/// What libonnx does not know of a standard op that it has; empty if there is nothing.
std::string unknown_part(const Node& node, const Graph& graph) {
  const ::onnx::OpSchema* schema = ::onnx::OpSchemaRegistry::Schema(
      node.op, static_cast<int>(std::min(graph.opset(), newest_known_opset())));
  if (schema == nullptr) return {};
  for (const auto& [key, attribute] : node.attributes)
    if (!schema->attributes().contains(key) && !key.starts_with("__"))
      return fmt::format("its attribute \"{}\"", key);
  const bool has_more = std::ssize(node.inputs) > schema->max_input() ||
                        std::ssize(node.outputs) > schema->max_output();
  return has_more && !has_known_opset(graph) ? "one of its inputs or outputs" : "";
}

}  // namespace

void set_aside_unknown_forms(Graph& graph) {
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes)
      if (node.domain.empty() && !unknown_part(node, graph).empty())
        node.domain = kUnknownFormDomain;
  });
}

bool has_known_opset(const Graph& graph) { return graph.opset() <= newest_known_opset(); }

void require_known_forms(const Graph& graph) {
  constexpr size_t kShown = 5;
  std::vector<std::string> reasons;
  if (!has_known_opset(graph))
    reasons.push_back(
        fmt::format("it uses opset {}, and this release knows what ops mean up to opset {}; export "
                    "it in that opset or an older one",
                    graph.opset(), newest_known_opset()));
  for_each_node(graph.main, [&](const Node& node) {
    if (node.domain == kUnknownFormDomain && reasons.size() < kShown)
      reasons.push_back(fmt::format("{} \"{}\": {} is not supported", node.op,
                                    node.name.empty() ? node.output() : node.name,
                                    unknown_part(node, graph)));
  });
  if (!reasons.empty())
    fail("cannot be converted to another format:\n  {}", fmt::join(reasons, "\n  "));
}

int64_t ir_version_for(int64_t opset) {
  constexpr std::array<std::pair<int64_t, int64_t>, 8> kSince{
      {{25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9}, {15, 8}, {12, 7}, {11, 6}}};
  for (const auto& [first_opset, version] : kSince)
    if (opset >= first_opset) return version;
  return 4;  // from which on a constant need not be listed as an input
}

int64_t ir_version_of(const Graph& graph) {
  ::onnx::ModelProto model;
  expect(model.ParseFromString(graph.opaque), "a message that we serialized to parse");
  const bool is_only_a_stamp = model.ir_version() > ::onnx::IR_VERSION && has_known_opset(graph);
  return std::max(is_only_a_stamp ? 0 : model.ir_version(), ir_version_for(graph.opset()));
}

bool uses_runtime_ops(const Graph& graph) {
  return any_node(graph, [](const Node& node) { return node.domain == kRuntimeDomain; });
}

Version minimum_runtime(const Graph& graph, int64_t ir_version) {
  const auto release = std::ranges::find_if(kReleases, [&](const Release& each) {
    return each.opset >= graph.opset() && each.ir_version >= ir_version;
  });
  if (release == kReleases.end())
    return {kReleases.back().minor + 1,
            fmt::format("ONNX Runtime newer than 1.{}", kReleases.back().minor)};
  int minor = release->minor;
  for_each_node(graph.main, [&](const Node& node) {
    if (node.domain == kRuntimeDomain) minor = std::max(minor, first_release_with(node));
  });
  return {minor, fmt::format("ONNX Runtime 1.{}", minor)};
}

}  // namespace snugfit::onnx_format
