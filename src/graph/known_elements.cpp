#include "graph/known_elements.h"

#include <algorithm>

#include "base/cast.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

class Tracer {
 public:
  Tracer(const Graph& graph, const GraphIndex& index) : graph_(graph), index_(index) {}

  Elements elements(const std::string& name) {
    constexpr int64_t kMostElements = 16;
    constexpr int kMostVisits = 64;
    const ValueType type = graph_.type_of(name);
    const std::optional<Shape> shape = type.static_shape();
    if (!shape || element_count(*shape) > kMostElements) return {};
    const Elements unknown(element_count(*shape));
    if (type.dtype != DType::Int32 && type.dtype != DType::Int64) return unknown;
    if (const Tensor* tensor = graph_.constant(name)) {
      const Shape values = to_integers(*tensor);
      return {values.begin(), values.end()};
    }
    const Node* node = index_.producer(name);
    const Elements found =
        node != nullptr && ++visits_ < kMostVisits ? of_node(*node, unknown.size()) : unknown;
    return found.size() == unknown.size() ? found : unknown;
  }

 private:
  Elements of_node(const Node& node, size_t count) {
    if (is_any(node, {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"}))
      return elements(node.input(0));
    const Shape shape = graph_.type_of(node.input(0)).sizes().value_or(Shape{});
    Elements result;
    if (node.is("Shape")) {
      const int64_t start = node.integer("start", 0);
      for (int64_t axis = start < 0 ? start + std::ssize(shape) : start;
           axis >= 0 && axis < std::ssize(shape); ++axis)
        result.push_back(shape[axis] < 0 ? std::nullopt : std::optional(shape[axis]));
      result.resize(count);
    } else if (node.is("Slice") && shape.size() == 1 &&
               (node.input(4).empty() || graph_.scalar(node.input(4)) == 1.0F)) {
      const Elements source = elements(node.input(0));
      const Shape starts = graph_.integers(node, "starts", 1).value_or(Shape{});
      if (starts.size() != 1 || starts[0] < 0 || starts[0] > std::ssize(source)) return {};
      result.assign(source.begin() + starts[0], source.end());
      result.resize(count);
    } else if (node.is("Concat") && shape.size() == 1) {
      for (const std::string& input : node.inputs)
        std::ranges::copy(elements(input), std::back_inserter(result));
    } else if (shape.size() == 2 && (is_transpose(node) || reverses_rows(node, shape[0]))) {
      // PyTorch's older exporter puts pads in ONNX's order by these two steps.
      const Elements source = elements(node.input(0));
      const int64_t rows = shape[0];
      const int64_t columns = shape[1];
      for (int64_t i = 0; i < std::ssize(source); ++i)
        result.push_back(node.is("Slice") ? source[(rows - 1 - i / columns) * columns + i % columns]
                                          : source[i % rows * columns + i / rows]);
    }
    return result;
  }

  static bool is_transpose(const Node& node) {
    return node.is("Transpose") && node.get("perm", Shape{1, 0}) == Shape{1, 0};
  }

  bool reverses_rows(const Node& node, int64_t rows) const {
    const auto operand = [&](size_t input) { return graph_.scalar(node.input(input)); };
    return node.is("Slice") && operand(1) == -1.0F &&
           operand(2).value_or(0) < -static_cast<float>(rows) && operand(3) == 0.0F &&
           operand(4) == -1.0F;
  }

  const Graph& graph_;
  const GraphIndex& index_;
  int visits_ = 0;
};

}  // namespace

Elements known_elements(const Graph& graph, const GraphIndex& index, const std::string& name) {
  return Tracer(graph, index).elements(name);
}

}  // namespace snugfit
