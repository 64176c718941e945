#include "graph/editing.h"

#include <algorithm>
#include <array>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit {
namespace {

constexpr auto kTypeRows = std::to_array<std::pair<DType, int64_t>>({
    {DType::Float32, 1},     {DType::UInt8, 2},
    {DType::Int8, 3},        {DType::UInt16, 4},
    {DType::Int16, 5},       {DType::Int32, 6},
    {DType::Int64, 7},       {DType::String, 8},
    {DType::Bool, 9},        {DType::Float16, 10},
    {DType::Float64, 11},    {DType::UInt32, 12},
    {DType::UInt64, 13},     {DType::Complex64, 14},
    {DType::Complex128, 15}, {DType::BFloat16, 16},
    {DType::Float8E4M3, 17}, {DType::Float8E4M3Unsigned0, 18},
    {DType::Float8E5M2, 19}, {DType::Float8E5M2Unsigned0, 20},
    {DType::UInt4, 21},      {DType::Int4, 22},
    {DType::Float4, 23},     {DType::Float8E8M0, 24},
    {DType::UInt2, 25},      {DType::Int2, 26},
});
constexpr DTypeCodes<int64_t> kTypes(kTypeRows);

}  // namespace

GraphIndex::GraphIndex(const Graph& graph)
    : outputs_(graph.main.outputs.begin(), graph.main.outputs.end()) {
  for_each_node(graph.main, [&](const Node& node) {
    for (const std::string& input : node.inputs)
      if (!input.empty()) users_[input].push_back(&node);
    for (const std::string& output : node.outputs)
      if (!output.empty()) producers_[output] = &node;
    for (const auto& [key, attribute] : node.attributes)
      if (const Body* body = std::get_if<Body>(&attribute))
        outputs_.insert(body->outputs.begin(), body->outputs.end());
  });
}

const Node* GraphIndex::producer(const std::string& value) const {
  const auto found = producers_.find(value);
  return found != producers_.end() ? found->second : nullptr;
}

const Node* GraphIndex::producer(const std::string& value, std::string_view op) const {
  const Node* node = producer(value);
  return node != nullptr && node->is(op) ? node : nullptr;
}

const std::vector<const Node*>& GraphIndex::users(const std::string& value) const {
  static const std::vector<const Node*> kNone;
  const auto found = users_.find(value);
  return found != users_.end() ? found->second : kNone;
}

GraphBuilder::GraphBuilder(Graph& graph) : graph_(graph) {
  for_each_body(graph.main, [&](const Body& body) {
    names_.insert(body.inputs.begin(), body.inputs.end());
    for (const Node& node : body.nodes) names_.insert(node.outputs.begin(), node.outputs.end());
  });
}

std::string GraphBuilder::fresh(const std::string& wanted) {
  std::string name = wanted;
  while (name.empty() || graph_.constants.contains(name) || graph_.types.contains(name) ||
         !names_.insert(name).second)
    name = fmt::format("{}_{}", wanted, ++next_suffix_[wanted]);
  return name;
}

std::string GraphBuilder::constant(const std::string& wanted_name, Tensor value) {
  return graph_.constants.emplace(fresh(wanted_name), std::move(value)).first->first;
}

std::string GraphBuilder::integers(const Shape& values) {
  return constant(prefix + "/integers", Tensor::of(DType::Int64, {std::ssize(values)}, values));
}

std::string GraphBuilder::scalar(DType dtype, float value) {
  return constant(prefix + "/scalar", {dtype, {}, float_tensor(dtype, {}, {value}).bytes()});
}

std::string GraphBuilder::add(std::string op, std::vector<std::string> inputs,
                              std::map<std::string, Attribute> attributes) {
  std::string output = fresh(fmt::format("{}/{}", prefix, op));
  nodes.push_back({std::move(op), std::move(inputs), {output}, std::move(attributes)});
  return output;
}

std::string GraphBuilder::add_with_axes(const std::string& op, const std::string& input,
                                        const Shape& axes,
                                        std::map<std::string, Attribute> attributes) {
  const int64_t since = op.starts_with("Reduce") && op != "ReduceSum" ? 18 : 13;
  if (graph_.opset() >= since) return add(op, {input, integers(axes)}, std::move(attributes));
  attributes["axes"] = axes;
  return add(op, {input}, std::move(attributes));
}

std::string GraphBuilder::cast(const std::string& input, DType dtype) {
  return add("Cast", {input}, {{"to", onnx_type_code(dtype)}});
}

bool rewrite_nodes(Graph& graph, const std::function<bool(const Node&, GraphBuilder&)>& rewrite) {
  GraphBuilder builder(graph);
  std::unordered_map<const Node*, std::vector<Node>> replacements;
  for_each_node(graph.main, [&](const Node& node) {
    builder.nodes.clear();
    builder.prefix = node.output().empty() ? node.op : node.output();
    if (rewrite(node, builder)) replacements[&node] = std::move(builder.nodes);
  });
  if (replacements.empty()) return false;
  for_each_body(graph.main, [&](Body& body) {
    std::vector<Node> nodes;
    nodes.reserve(body.nodes.size());
    for (Node& node : body.nodes) {
      if (auto replacement = replacements.extract(&node))
        std::ranges::move(replacement.mapped(), std::back_inserter(nodes));
      else
        nodes.push_back(std::move(node));
    }
    body.nodes = std::move(nodes);
  });
  return true;
}

void replace_uses(Graph& graph, const std::unordered_map<std::string, std::string>& replacements) {
  const auto replace = [&](std::string& name) {
    for (auto found = replacements.find(name); found != replacements.end();
         found = replacements.find(name))
      name = found->second;
  };
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) std::ranges::for_each(node.inputs, replace);
    if (&body != &graph.main) std::ranges::for_each(body.outputs, replace);
  });
}

int64_t onnx_type_code(DType dtype) {
  const std::optional<int64_t> code = kTypes.code(dtype);
  if (!code) fail("ONNX has no {} type", dtype);
  return *code;
}

std::optional<DType> onnx_type(int64_t code) { return kTypes.dtype(code); }

}  // namespace snugfit
