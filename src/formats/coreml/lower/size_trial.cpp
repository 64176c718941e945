#include "formats/coreml/lower/size_trial.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit::coreml {
namespace {

using Sizes = std::optional<std::pair<int64_t, int64_t>>;

Sizes unless_equal(int64_t a, int64_t b) {
  return a >= 0 && b >= 0 && a != b ? Sizes({a, b}) : std::nullopt;
}

/// The last `skipped` axes do not count.
Sizes broadcast_conflict(const std::vector<Shape>& shapes, size_t skipped) {
  for (const Shape& a : shapes)
    for (const Shape& b : shapes)
      for (size_t i = skipped + 1; i <= std::min(a.size(), b.size()); ++i) {
        const Sizes sizes = unless_equal(a[a.size() - i], b[b.size() - i]);
        if (sizes && sizes->first != 1 && sizes->second != 1) return sizes;
      }
  return std::nullopt;
}

Sizes concat_conflict(const std::vector<Shape>& shapes, int64_t joined) {
  const Shape& first = shapes.front();
  const int64_t rank = std::ssize(first);
  for (const Shape& shape : shapes)
    for (int64_t axis = 0; axis < rank && std::ssize(shape) == rank; ++axis)
      if (const Sizes sizes = unless_equal(first[axis], shape[axis]);
          sizes && axis != joined && axis != joined + rank)
        return sizes;
  return std::nullopt;
}

Sizes reshape_conflict(const Node& node, const Graph& graph) {
  const std::optional<Shape> from = graph.type_of(node.input(0)).static_shape();
  std::optional<Shape> to = graph.integers(node, "shape", 1);
  if (!from || !to) return std::nullopt;
  for (size_t axis = 0; axis < std::min(from->size(), to->size()); ++axis)
    if ((*to)[axis] == 0 && node.integer("allowzero", 0) == 0) (*to)[axis] = (*from)[axis];
  const bool has_rest = std::erase(*to, -1) > 0;
  const int64_t count = element_count(*from);
  const int64_t unit = element_count(*to);
  return unless_equal(count, has_rest && unit > 0 ? round_up(count, unit) : unit);
}

Sizes conflict_of(const Node& node, const Graph& graph) {
  if (node.is("Reshape")) return reshape_conflict(node, graph);
  std::vector<Shape> shapes;
  for (const std::string& input : node.inputs)
    if (std::optional<Shape> shape = graph.type_of(input).sizes()) shapes.push_back(*shape);
  if (shapes.size() < 2) return std::nullopt;
  if (is_elementwise(node) || is_any(node, {"And", "Or", "Where", "Xor"}))
    return broadcast_conflict(shapes, 0);
  if (const Tensor* wanted = node.is("Expand") ? graph.constant(node.input(1)) : nullptr)
    return broadcast_conflict({shapes[0], to_integers(*wanted)}, 0);
  if (node.is("Concat")) return concat_conflict(shapes, node.integer("axis", 0));
  if (!node.is("MatMul") || shapes[0].empty() || shapes[1].empty()) return std::nullopt;
  const int64_t rows = shapes[1][std::max<size_t>(shapes[1].size(), 2) - 2];
  const Sizes inner = unless_equal(shapes[0].back(), rows);
  return inner ? inner : broadcast_conflict(shapes, 2);
}

}  // namespace

SizeTrial::SizeTrial(Graph graph, const GraphTools& tools, Depth depth)
    : graph_(std::move(graph)), tools_(tools), depth_(depth) {
  for_each_body(graph_.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      // These keep the shape, and may be from a later opset, through which nothing is inferred.
      if (node.outputs.size() == 1 &&
          is_any(node, {"Gelu", "LayerNormalization", "RMSNormalization", "Swish"}))
        node = {"Identity", {node.input(0)}, node.outputs};
      for (const std::string& output : node.outputs) graph_.types.erase(output);
    }
  });
}

std::optional<SizeConflict> SizeTrial::conflict_at(const std::vector<Shape>& shapes) const {
  constexpr int kMostRounds = 200;
  Graph graph = graph_;
  for (size_t i = 0; i < shapes.size(); ++i) {
    ValueType& type = graph.types[graph.main.inputs[i]];
    type.dims = ValueType::of(DType::Float32, shapes[i]).dims;
  }
  for (int round = 0; round < kMostRounds; ++round) {
    throw_if_interrupted();
    tools_.infer_types(graph);
    // A branch that is not taken may have any sizes, so only the main body counts.
    for (const Node& node : graph.main.nodes)
      if (const Sizes sizes = conflict_of(node, graph))
        return SizeConflict{node.label(), sizes->first, sizes->second};
    if (depth_ == Depth::Inference || !fold_constants(graph, tools_)) break;
    remove_dead_code(graph);
  }
  return std::nullopt;
}

}  // namespace snugfit::coreml
