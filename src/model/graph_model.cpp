#include "model/graph_model.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "codec/transcode.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"
#include "graph/passes/dequantize.h"

namespace snugfit {
namespace {

struct Consumer {
  Role role = Role::Other;
  int out_axis = 0;
  int in_axis = 1;
};

Consumer consumer_of(const Node& node, size_t input, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  if (node.is("MatMul"))
    return input == 1 ? Consumer{Role::Product, rank - 1, rank - 2}
                      : Consumer{Role::Product, rank - 2, rank - 1};
  if (node.is("Gemm") && input < 2) {
    const bool rows_are_outputs =
        (node.integer(input == 1 ? "transB" : "transA", 0) != 0) == (input == 1);
    return rows_are_outputs ? Consumer{Role::Product} : Consumer{Role::Product, 1, 0};
  }
  if (node.is("Einsum")) return {Role::Product};
  if (node.is("Conv") && input == 1) return {Role::Convolution};
  // A depthwise one has its channels on the first axis alone.
  if (node.is("ConvTranspose") && input == 1)
    return shape[1] == 1 ? Consumer{Role::TransposedConvolution}
                         : Consumer{Role::TransposedConvolution, 1, 0};
  if (is_any(node, {"LSTM", "GRU", "RNN"}) && (input == 1 || input == 2) && rank == 3)
    return {Role::Recurrent, 1, 2};
  if (node.is("Gather") && input == 0) return {Role::Table};
  return {};
}

/// Whether the value is the scale of another tool's codes, in a form that `dequantize` leaves.
bool scales_codes(const std::string& value, const GraphIndex& index, int depth) {
  return std::ranges::any_of(index.users(value), [&](const Node* user) {
    if (user->op == "DequantizeLinear") return user->input(1) == value;
    return depth > 0 && only_moves_values(*user) && scales_codes(user->output(), index, depth - 1);
  });
}

/// `axes` maps those of `value` to the constant's, which a Transpose may have reordered.
void add_consumers(const std::string& value, const std::vector<int>& axes, const GraphIndex& index,
                   Constant& constant, int depth) {
  constexpr int kLongestDetour = 4;
  Shape shape;
  for (const int axis : axes) shape.push_back(constant.values.shape()[axis]);
  for (const Node* user : index.users(value)) {
    const Consumer consumer =
        consumer_of(*user, std::ranges::find(user->inputs, value) - user->inputs.begin(), shape);
    if (consumer.role != Role::Other) {
      constant.add_consumer(consumer.role, axes[consumer.out_axis], axes[consumer.in_axis]);
    } else if (depth < kLongestDetour && is_any(*user, {"Transpose", "Cast", "Identity"})) {
      std::vector<int> moved;
      for (const int64_t axis : user->get<Shape>("perm", {}))
        if (axis >= 0 && axis < std::ssize(axes)) moved.push_back(axes[axis]);
      if (!std::ranges::is_permutation(moved, axes)) {
        moved = axes;
        if (user->is("Transpose")) std::ranges::reverse(moved);
      }
      add_consumers(user->output(), moved, index, constant, depth + 1);
    }
  }
}

std::vector<Constant> list_plain_constants(const Graph& graph) {
  const GraphIndex index(graph);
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
    std::vector<int> axes(tensor.rank());
    std::iota(axes.begin(), axes.end(), 0);
    add_consumers(name, axes, index, constant, 0);
    // One that has a single long axis is a bias or a scale, shaped to broadcast.
    if (!constant.is_weight() && std::ranges::max(tensor.shape()) < tensor.count())
      constant.why_not_weight = "no matrix product, convolution or look-up consumes it";
  }
  return constants;
}

/// A scheme's name where one fits, and else the type of the codes.
std::string label_of(const Constant& weight, const Tensor& codes) {
  const std::optional<WeightCodes> stored = codes_of(weight.values);
  if (!stored || stored->method != Method::Affine) return std::string(name_of(codes.dtype()));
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
