#include "graph/layers.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strided.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// The axes of the weight, as the node sees it, along which its outputs and its inputs lie.
std::optional<std::pair<int, int>> weight_axes(const Node& node, size_t operand,
                                               const ConstantView& weight) {
  const int rank = weight.rank();
  const auto matrix = [](bool rows_are_outputs, int first) {
    return rows_are_outputs ? std::pair(first, first + 1) : std::pair(first + 1, first);
  };
  if (node.is("MatMul")) return matrix(operand == 0, rank - 2);
  if (node.is("Gemm") && operand < 2)
    return matrix((node.integer(operand == 1 ? "transB" : "transA", 0) != 0) == (operand == 1), 0);
  // A depthwise one has its channels on the first axis alone.
  if (node.is("ConvTranspose") && operand == 1) return matrix(weight.size(1) == 1, 0);
  if (is_any(node, {"LSTM", "GRU", "RNN"}) && (operand == 1 || operand == 2) && rank == 3)
    return matrix(true, 1);
  if (node.is("Einsum") || (node.is("Conv") && operand == 1) || (node.is("Gather") && operand == 0))
    return matrix(true, 0);
  return std::nullopt;
}

}  // namespace

ConstantView ConstantView::as_matrix(const Shape& order, int64_t rows) const {
  std::vector<int> stored_order;
  for (const int64_t axis : order) stored_order.push_back(axes.at(axis));
  return {name, permuted(values, stored_order).reshaped({rows, values.count() / rows}), {0, 1}};
}

std::vector<int> transpose_order(const Node& transpose, int rank) {
  Shape reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Shape order = transpose.get("perm", reversed);
  if (!std::ranges::is_permutation(order, reversed)) return {};
  return {order.begin(), order.end()};
}

std::optional<ConstantView> view_constant(const std::string& value, const Graph& graph,
                                          const GraphIndex& index) {
  constexpr size_t kLongestPath = 16;
  ConstantView view{.name = value, .is_tied = !index.has_one_use(value)};
  while (graph.constant(view.name) == nullptr) {
    const Node* node = index.producer(view.name);
    if (node == nullptr || !is_any(*node, {"Cast", "Identity", "Transpose"}) ||
        view.path.size() == kLongestPath)
      return std::nullopt;
    view.path.insert(view.path.begin(), node);
    view.name = node->input(0);
    view.is_tied = view.is_tied || !index.has_one_use(view.name);
  }
  view.values = graph.constants.at(view.name);
  view.axes.resize(view.rank());
  std::iota(view.axes.begin(), view.axes.end(), 0);
  for (const Node* node : view.path) {
    if (!node->is("Transpose")) continue;
    std::vector<int> moved = transpose_order(*node, view.rank());
    if (moved.empty()) return std::nullopt;
    for (int& axis : moved) axis = view.axes[axis];
    view.axes = std::move(moved);
  }
  return view;
}

std::optional<ConstantView> view_weight(const std::string& value, const Graph& graph,
                                        const GraphIndex& index) {
  const auto keeps_floats = [](const Node* node) {
    return !node->is("Cast") || is_float(onnx_type(node->integer("to", 0)).value_or(DType::Bool));
  };
  std::optional<ConstantView> view = view_constant(value, graph, index);
  const bool suits = view && view->rank() >= 2 && view->values.count() > 0 &&
                     is_float(view->values.dtype()) &&
                     std::ranges::all_of(view->path, keeps_floats);
  return suits ? view : std::nullopt;
}

std::optional<Bias> find_bias(const Node& layer, int64_t outputs, const Graph& graph,
                              const GraphIndex& index) {
  Bias bias{.name = layer.input(2), .sum = layer.output()};
  if (layer.is("MatMul") && index.has_one_use(layer.output())) {
    const Node& add = *index.users(layer.output()).front();
    if (!add.is("Add")) return std::nullopt;
    bias = {.name = add.input(add.input(0) == layer.output() ? 1 : 0), .sum = add.output()};
  }
  const Tensor* values = graph.constant(bias.name);
  if (values == nullptr || values->rank() == 0 || values->count() != outputs ||
      values->shape().back() != outputs || layer.get("alpha", 1.0F) != 1 ||
      layer.get("beta", 1.0F) != 1)
    return std::nullopt;
  bias.values = *values;
  return bias;
}

bool GraphLayer::is_linear() const {
  return is_any(*node, {"MatMul", "Gemm"}) && operand == 1 && weight.rank() == 2 &&
         node->integer("transA", 0) == 0;
}

std::optional<GraphLayer> layer_of(const Node& node, size_t operand, const Graph& graph,
                                   const GraphIndex& index) {
  const std::optional<ConstantView> weight = view_weight(node.input(operand), graph, index);
  const auto axes = weight ? weight_axes(node, operand, *weight) : std::nullopt;
  if (!weight || !axes) return std::nullopt;
  return GraphLayer{&node, operand, *weight, weight->axes[axes->first], weight->axes[axes->second]};
}

std::vector<GraphLayer> find_layers(const Graph& graph, const GraphIndex& index) {
  std::vector<GraphLayer> layers;
  for_each_node(graph.main, [&](const Node& node) {
    for (size_t operand = 0; operand < node.inputs.size(); ++operand)
      if (auto layer = layer_of(node, operand, graph, index)) layers.push_back(std::move(*layer));
  });
  return layers;
}

}  // namespace snugfit
