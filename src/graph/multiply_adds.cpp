#include "graph/multiply_adds.h"

#include <algorithm>

#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr double kOpenSize = 16;

/// A negative axis counts from the end.
double size_of(const Graph& graph, const std::string& value, int64_t axis) {
  const Shape sizes = graph.type_of(value).sizes().value_or(Shape{});
  if (axis < 0) axis += std::ssize(sizes);
  const bool is_known = axis >= 0 && axis < std::ssize(sizes) && sizes[axis] >= 0;
  return is_known ? std::max(1.0, static_cast<double>(sizes[axis])) : kOpenSize;
}

}  // namespace

bool has_multiply_adds(const Node& node) {
  return is_any(node, {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum", "LSTM", "GRU", "RNN",
                       "Attention"});
}

double estimated_count(const Graph& graph, const std::string& value) {
  const Shape sizes = graph.type_of(value).sizes().value_or(Shape{1, -1});
  double count = 1;
  // An open first axis is usually a batch.
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    count *= sizes[axis] >= 0 ? static_cast<double>(sizes[axis]) : axis == 0 ? 1 : kOpenSize;
  return count;
}

double multiply_adds(const Graph& graph, const Node& node, const ElementCounts& counts) {
  if (!has_multiply_adds(node)) return 0;
  const auto count = [&](const std::string& value) {
    const std::optional<int64_t> measured = counts ? counts(value) : std::nullopt;
    return measured ? static_cast<double>(*measured) : estimated_count(graph, value);
  };
  const std::string& x = node.input(0);
  const std::string& weight = node.input(1);
  if (node.is("Conv")) return count(node.output()) * count(weight) / size_of(graph, weight, 0);
  if (node.is("ConvTranspose")) return count(x) * count(weight) / size_of(graph, weight, 0);
  if (node.is("Gemm"))
    return count(node.output()) * size_of(graph, weight, node.integer("transB", 0) != 0 ? 1 : 0);
  if (is_any(node, {"LSTM", "GRU", "RNN"}))
    return count(x) / size_of(graph, weight, 2) * (count(weight) + count(node.input(2)));
  if (node.is("Attention")) return 2 * count(x) * size_of(graph, weight, -2);
  const Tensor* matrix = node.is("MatMul") ? graph.constant(weight) : nullptr;
  const bool has_rows = matrix != nullptr && matrix->rank() > 1;
  return count(node.output()) * (has_rows ? size_of(graph, weight, -2) : size_of(graph, x, -1));
}

}  // namespace snugfit
