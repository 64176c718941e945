#include "graph/passes/drop_key_biases.h"

#include <algorithm>
#include <cmath>

#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr size_t kLongestPath = 16;

/// Walks back from each Softmax. `path_` has the values that dropping a bias would change.
class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), index_(graph) {
    for_each_node(graph.main, [&](const Node& node) {
      if (!node.is("Softmax")) return;
      const int64_t axis = node.integer("axis", graph.opset() < 13 ? 1 : -1);
      if (axis == -1 || axis + 1 == std::ssize(dims(node.input(0)))) follow_scores(node.input(0));
    });
  }

  /// By the node that adds a bias, its place among that node's inputs.
  std::unordered_map<const Node*, size_t> biases;
  std::unordered_set<std::string> changed;

 private:
  std::vector<Dim> dims(const std::string& value) const {
    return graph_.type_of(value).dims.value_or(std::vector<Dim>());
  }

  /// Calls `visit` with the value's producer, if nothing off the path reads the value.
  template <typename Visit>
  void enter(const std::string& value, const Visit& visit) {
    const Node* node = index_.producer(value);
    const auto reads_values = [](const Node* user) { return !user->is("Shape"); };
    if (node == nullptr || path_.size() == kLongestPath || index_.is_output(value) ||
        std::ranges::count_if(index_.users(value), reads_values) != 1)
      return;
    path_.push_back(value);
    visit(*node);
    path_.pop_back();
  }

  /// The operand of a node that only multiplies or divides it by one number; else empty.
  std::string scaled_operand(const Node& node) const {
    const auto is_number = [&](size_t i) {
      return dims(node.input(i)).size() <= 1 && graph_.scalar(node.input(i));
    };
    if (is_any(node, {"Mul", "Div"}) && is_number(1)) return node.input(0);
    return node.is("Mul") && is_number(0) ? node.input(1) : "";
  }

  void follow_scores(const std::string& value) {
    enter(value, [&](const Node& node) {
      if (node.is("Add"))
        for (const std::string& term : node.inputs) follow_scores(term);
      else if (node.is("MatMul") && dims(node.input(1)).size() > 1)
        follow_keys(node.input(1), dims(node.input(1)).size() - 1);
      else
        follow_scores(scaled_operand(node));
    });
  }

  /// `axis` is the one along which the keys lie.
  void follow_keys(const std::string& value, size_t axis) {
    enter(value, [&](const Node& node) {
      const size_t rank = dims(value).size();
      if (axis >= rank) return;
      if (is_any(node, {"Add", "Gemm"})) {
        if (axis + 1 < rank) take_bias(node);
      } else if (node.is("Transpose")) {
        const Shape order = node.get<Shape>("perm", {});
        follow_keys(node.input(0), order.size() == rank ? order[axis] : rank - 1 - axis);
      } else if (node.is("Reshape")) {
        if (const auto before = same_axis(dims(value), axis, dims(node.input(0))))
          follow_keys(node.input(0), *before);
      } else {
        follow_keys(scaled_operand(node), axis);
      }
    });
  }

  /// The axis before a Reshape that has the size and the stride of this one after it.
  static std::optional<size_t> same_axis(const std::vector<Dim>& after, size_t axis,
                                         const std::vector<Dim>& before) {
    const auto stride = [](const std::vector<Dim>& dims, size_t at) {
      double product = 1;
      for (const Dim& dim : std::span(dims).subspan(at + 1))
        product *= dim.is_known() ? static_cast<double>(dim.size) : NAN;
      return product;
    };
    const Dim& keys = after[axis];
    for (size_t i = 0; i < before.size() && (keys.is_known() || !keys.symbol.empty()); ++i)
      if (before[i] == keys && stride(before, i) == stride(after, axis)) return i;
    return std::nullopt;
  }

  void take_bias(const Node& node) {
    for (size_t place = node.is("Gemm") ? 2 : 0; place < node.inputs.size(); ++place) {
      const Tensor* bias = graph_.constant(node.input(place));
      const std::vector<Dim> result = dims(node.output());
      const bool broadcasts_nothing =
          node.is("Gemm") || (place < 2 && dims(node.input(1 - place)) == result);
      if (bias == nullptr || bias->rank() != 1 || !broadcasts_nothing ||
          (node.is("Gemm") && graph_.opset() < 11))
        continue;
      biases.emplace(&node, place);
      changed.insert(path_.begin(), path_.end());
    }
  }

  const Graph& graph_;
  const GraphIndex index_;
  std::vector<std::string> path_;
};

}  // namespace

void drop_key_biases(Graph& graph) {
  const Finder finder(graph);
  // Values that change get new names, so that no comparison pairs them with the source's.
  std::unordered_map<std::string, std::string> renamed;
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!finder.changed.contains(node.output())) return false;
    const auto bias = finder.biases.find(&node);
    if (bias != finder.biases.end() && node.is("Add")) {
      renamed[node.output()] = node.input(1 - bias->second);
      return true;
    }
    Node& copy = builder.nodes.emplace_back(node);
    if (bias != finder.biases.end()) copy.inputs.resize(2);
    copy.outputs[0] = renamed[node.output()] = builder.fresh(node.output() + "/unbiased");
    graph.types[copy.output()] = graph.type_of(node.output());
    return true;
  });
  replace_uses(graph, renamed);
}

}  // namespace snugfit
