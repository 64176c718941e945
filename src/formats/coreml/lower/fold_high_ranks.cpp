#include "formats/coreml/lower/fold_high_ranks.h"

#include <algorithm>

#include "formats/coreml/var.h"
#include "graph/editing.h"
#include "graph/op_kinds.h"

namespace snugfit::coreml {
namespace {

/// For each axis, the axis that it becomes a part of.
using Groups = Shape;

Shape folded(const Shape& shape, const Groups& groups) {
  Shape result(groups.back() + 1, 1);
  for (size_t i = 0; i < shape.size(); ++i)
    result[groups[groups.size() - shape.size() + i]] *= shape[i];
  for (int64_t& size : result) size = std::max(size, kUnknownSize);
  return result;
}

int64_t product(const Shape& sizes) {
  return unknown_sizes(sizes) > 0 ? kUnknownSize : element_count(sizes);
}

class Folder {
 public:
  Folder(const Node& node, GraphBuilder& builder)
      : graph_(builder.graph()), builder_(builder), node_(node) {}

  bool run() {
    if (!node_.domain.empty() || !needs_folding()) return false;
    if (is_elementwise(node_) || is_any(node_, {"And", "Not", "Or", "Where", "Xor"}))
      return fold_broadcast(node_.inputs.size(), 0);
    if (node_.is("Expand"))
      return unknown_sizes(shape(node_.output())) == 0 && fold_broadcast(1, 0);
    if (node_.is("MatMul"))
      return shape(node_.input(0)).size() > 1 && shape(node_.input(1)).size() > 1 &&
             fold_broadcast(2, 2);
    if (node_.is("Gather")) return fold_gather();
    if (node_.is("Slice")) return fold_around_list(3);
    if (is_reduction(node_)) return fold_around_list(1);
    if (is_any(node_, {"Concat", "Split", "ArgMax", "ArgMin"})) return fold_around_axis(0);
    return is_any(node_, {"Softmax", "LogSoftmax"}) && fold_around_axis(-1);
  }

 private:
  Shape shape(const std::string& name) const { return *graph_.type_of(name).sizes(); }

  bool needs_folding() const {
    bool is_high = false;
    for (const auto* names : {&node_.inputs, &node_.outputs}) {
      for (const std::string& name : *names) {
        if (name.empty()) continue;
        const std::optional<Shape> sizes = graph_.type_of(name).sizes();
        if (!sizes || unknown_sizes(*sizes) > 1) return false;
        is_high = is_high || sizes->size() > kHighestRank;
      }
    }
    return is_high && !node_.input(0).empty() && !node_.output().empty();
  }

  std::string typed_like(const std::string& name, const Shape& sizes) {
    std::string fresh = builder_.fresh(name + "/folded");
    graph_.types[fresh] = ValueType::of(DType::Float32, sizes);
    graph_.types[fresh].dtype = graph_.type_of(name).dtype;
    return fresh;
  }

  void reshape(const std::string& from, const std::string& to) {
    builder_.add("Reshape", {from, builder_.integers(shape(to))});
    builder_.name_last_output(to);
  }

  void reshape_input(size_t index, const Shape& sizes) {
    const std::string original = node_.inputs[index];
    node_.inputs[index] = typed_like(original, sizes);
    reshape(original, node_.inputs[index]);
  }

  bool finish(const std::vector<Shape>& output_shapes) {
    const std::vector<std::string> outputs = node_.outputs;
    for (size_t i = 0; i < outputs.size(); ++i)
      node_.outputs[i] = typed_like(outputs[i], output_shapes[i]);
    builder_.nodes.push_back(node_);
    for (size_t i = 0; i < outputs.size(); ++i) reshape(node_.outputs[i], outputs[i]);
    return true;
  }

  /// Neighbouring axes merge if the same inputs repeat along both. The last `kept` never do.
  bool fold_broadcast(size_t input_count, size_t kept) {
    const Shape result = shape(node_.output());
    const auto is_tensor = [&](size_t i) {
      return !node_.input(i).empty() && !shape(node_.input(i)).empty();
    };
    for (size_t i = 0; i < input_count; ++i)
      if (is_tensor(i) &&
          unknown_sizes(shape(node_.input(i))) > unknown_sizes(result) + (kept > 0 ? 1 : 0))
        return false;
    Groups groups;
    std::optional<std::vector<bool>> previous;
    for (size_t axis = 0; axis < result.size(); ++axis) {
      std::vector<bool> repeats;
      for (size_t i = 0; i < input_count; ++i) {
        const Shape sizes = is_tensor(i) ? shape(node_.input(i)) : Shape{};
        const size_t from_end = result.size() - axis;
        repeats.push_back(from_end > sizes.size() || sizes[sizes.size() - from_end] == 1);
      }
      // A flexible size may be 1 in some inputs only, so it merges with no other.
      const bool is_flexible =
          result[axis] == kUnknownSize || (axis > 0 && result[axis - 1] == kUnknownSize);
      const bool splits = axis + kept >= result.size() || is_flexible ||
                          (result[axis] != 1 && previous && repeats != *previous);
      groups.push_back(groups.empty() ? 0 : groups.back() + (splits ? 1 : 0));
      if (result[axis] != 1) previous = repeats;
    }
    if (groups.empty()) return false;
    for (size_t i = 0; i < input_count; ++i) {
      if (!is_tensor(i)) continue;
      // A matrix stays one, so that a weight is still seen as a weight.
      if (kept == 0 || shape(node_.input(i)).size() > kept)
        reshape_input(i, folded(shape(node_.input(i)), groups));
    }
    if (node_.is("Expand")) node_.inputs.at(1) = builder_.integers(folded(result, groups));
    return finish({folded(result, groups)});
  }

  bool fold_gather() {
    const Shape data = shape(node_.input(0));
    const int axis = axis_within(node_.integer("axis", 0), static_cast<int>(data.size()));
    const int64_t before = product({data.begin(), data.begin() + axis});
    const int64_t after = product({data.begin() + axis + 1, data.end()});
    const int64_t count = product(shape(node_.input(1)));
    reshape_input(0, {before, data[axis], after});
    reshape_input(1, {count});
    node_.attributes["axis"] = int64_t{1};
    return finish({{before, count, after}});
  }

  /// Merges the axes between those that the op works along, and returns the new places of those.
  Shape fold_around(Shape axes) {
    const Shape first = shape(node_.input(0));
    for (int64_t& axis : axes) axis = axis_within(axis, static_cast<int>(first.size()));
    const auto is_named = [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; };
    const bool reduces = node_.op.starts_with("Reduce") || node_.op.starts_with("Arg");
    Groups groups{0};
    for (int64_t axis = 1; axis < std::ssize(first); ++axis) {
      const bool merges = is_named(axis) == is_named(axis - 1) && (reduces || !is_named(axis));
      groups.push_back(groups.back() + (merges ? 0 : 1));
    }
    for (size_t i = 0; i < (node_.is("Concat") ? node_.inputs.size() : 1); ++i)
      reshape_input(i, folded(shape(node_.input(i)), groups));
    Shape reduced = first;
    for (const int64_t axis : axes) reduced[axis] = 1;
    for (const std::string& output : node_.outputs)
      output_shapes_.push_back(folded(reduces ? reduced : shape(output), groups));
    if (reduces) node_.attributes["keepdims"] = int64_t{1};
    Shape places;
    for (const int64_t axis : axes)
      if (std::ranges::count(places, groups[axis]) == 0) places.push_back(groups[axis]);
    return places;
  }

  bool fold_around_axis(int64_t usual_axis) {
    const Shape places = fold_around({node_.integer("axis", usual_axis)});
    node_.attributes["axis"] = places[0];
    return finish(output_shapes_);
  }

  bool fold_around_list(size_t input) {
    std::optional<Shape> axes = graph_.integers(node_, "axes", input);
    if (!axes && node_.input(input).empty())
      axes = axes_between(0, node_.is("Slice") ? element_count(shape(node_.input(1)))
                                               : std::ssize(shape(node_.input(0))));
    if (!axes || axes->empty() || node_.integer("noop_with_empty_axes", 0) != 0) return false;
    const Shape places = fold_around(*axes);

    node_.inputs.resize(std::max(node_.inputs.size(), input + 1));
    node_.inputs[input] = builder_.integers(places);
    return finish(output_shapes_);
  }

  Graph& graph_;
  GraphBuilder& builder_;
  Node node_;
  std::vector<Shape> output_shapes_;
};

}  // namespace

bool fold_high_ranks(Graph& graph) {
  const auto is_high = [](const auto& entry) {
    return entry.second.dims && entry.second.dims->size() > kHighestRank;
  };
  return std::ranges::any_of(graph.types, is_high) &&
         rewrite_nodes(graph, [](const Node& node, GraphBuilder& builder) {
           return Folder(node, builder).run();
         });
}

}  // namespace snugfit::coreml
