#include "model/graph_model.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "codec/transcode.h"
#include "graph/layers.h"
#include "graph/op_kinds.h"
#include "graph/passes/dequantize.h"

namespace snugfit {
namespace {

Role role_of(const Node& layer) {
  if (layer.is("Gather")) return Role::Table;
  if (layer.is("Conv")) return Role::Convolution;
  if (layer.is("ConvTranspose")) return Role::TransposedConvolution;
  return is_any(layer, {"LSTM", "GRU", "RNN"}) ? Role::Recurrent : Role::Product;
}

/// Whether the value is the scale of another tool's codes, in a form that `dequantize` leaves.
bool scales_codes(const std::string& value, const GraphIndex& index, int depth) {
  return std::ranges::any_of(index.users(value), [&](const Node* user) {
    if (user->op == "DequantizeLinear") return user->input(1) == value;
    return depth > 0 && only_moves_values(*user) && scales_codes(user->output(), index, depth - 1);
  });
}

std::vector<Constant> list_plain_constants(const Graph& graph) {
  const GraphIndex index(graph);
  std::map<std::string, std::vector<GraphLayer>> layers;
  for (const GraphLayer& layer : find_layers(graph, index))
    layers[layer.weight.name].push_back(layer);
  std::vector<Constant> constants;
  for (const auto& [name, tensor] : graph.constants) {
    Constant& constant = constants.emplace_back(
        Constant{.name = name, .values = tensor, .stored_bytes = tensor.size_bytes()});
    if (!is_float_matrix(tensor)) continue;
    if (constexpr int kDepth = 3; scales_codes(name, index, kDepth)) {
      constant.why_not_weight = "the scales of a quantized weight, so it stays exact";
      continue;
    }
    constant.layout = Layout(tensor.shape(), -2, -1);
    for (const GraphLayer& layer : layers[name])
      constant.add_consumer(role_of(*layer.node), layer.out_axis, layer.in_axis);
    // One that has a single long axis is a bias or a scale, shaped to broadcast.
    if (!constant.is_weight() && std::ranges::max(tensor.shape()) < tensor.count())
      constant.why_not_weight = "no matrix product, convolution or look-up consumes it";
  }
  return constants;
}

/// A scheme's name where one fits, and else the type of the codes.
std::string label_of(const Constant& weight, const Tensor& codes) {
  const std::optional<WeightCodes> stored = codes_of(weight.values);
  if (!stored || !Scheme{stored->method}.is_integer()) return std::string(name_of(codes.dtype()));
  const std::optional<Scheme> scheme = scheme_of(*stored, weight.weight_layout());
  return scheme ? format_as(*scheme)
                : fmt::format("int{} with {} scales", stored->bits,
                              shape_text(stored->scales.shape()));
}

}  // namespace

std::vector<Constant> list_graph_constants(const Graph& graph) {
  std::vector<Constant> constants = list_plain_constants(graph);
  if (!has_quantized_ops(graph)) return constants;
  Graph floats = graph;
  const QuantizedWeights weights = dequantize(floats);
  std::map<std::string, Constant> decoded;
  for (Constant& constant : list_plain_constants(floats)) decoded.emplace(constant.name, constant);
  std::set<std::string> tables;
  for (Constant& constant : constants) {
    const auto found = weights.find(constant.name);
    if (found == weights.end()) continue;
    const auto& [name, weight] = *found;
    if (!is_float_matrix(decoded.at(weight.decoded_name).values)) continue;
    const Tensor codes = constant.values;
    constant = decoded.at(weight.decoded_name);
    constant.name = name;
    constant.compression = {
        label_of(constant, codes), static_cast<double>(weight.bits), {{"", codes}}};
    // Equal tables are stored once, and count for the first weight that has them.
    for (const std::string& table : weight.tables)
      if (tables.insert(table).second)
        constant.compression->parts.push_back({table, graph.constants.at(table)});
    constant.stored_bytes = size_of_parts(*constant.compression);
  }
  std::erase_if(constants, [&](const Constant& constant) {
    return tables.contains(constant.name) && !constant.compression;
  });
  return constants;
}

int64_t size_of_parts(const Compression& compression) {
  int64_t bytes = 0;
  for (const NamedTensor& part : compression.parts) bytes += part.tensor.size_bytes();
  return bytes;
}

std::vector<std::string> unread_input_warnings(const Graph& graph) {
  const GraphIndex index(graph);
  std::vector<std::string> warnings;
  for (const std::string& input : graph.main.inputs)
    if (index.users(input).empty() && !index.is_output(input))
      warnings.push_back(fmt::format("nothing reads the input \"{}\", so it has no effect", input));
  return warnings;
}

Graph GraphModel::lift() const {
  Graph graph = graph_;
  dequantize(graph);
  return graph;
}

GraphModel::GraphModel(Graph graph) : graph_(std::move(graph)) {
  constants = list_graph_constants(graph_);
  metadata = graph_.metadata;
  inputs = ports_of(graph_, graph_.main.inputs);
  outputs = ports_of(graph_, graph_.main.outputs);
  states = state_ports_of(graph_);
}

}  // namespace snugfit
