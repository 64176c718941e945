#pragma once

#include <algorithm>

#include "graph/axes.h"
#include "graph/editing.h"

namespace snugfit {

/// A node, together with what its graph knows about its inputs and outputs.
struct NodeView {
  const Graph& graph;
  const GraphIndex& index;
  const Node& node;

  bool flag(const std::string& attribute) const { return node.integer(attribute, 0) != 0; }
  /// A string attribute, which must be one of `known`. The first of those is its default.
  std::string choice(const std::string& attribute,
                     std::initializer_list<std::string_view> known) const;
  /// Throws if the node has an attribute that is not among `known`, which spaces separate.
  void require_attributes_among(std::string_view known) const;

  bool has(size_t input) const { return !node.input(input).empty(); }
  /// Null unless the input is a constant.
  const Tensor* constant(size_t input) const { return graph.constant(node.input(input)); }
  /// Throws unless the input is a constant. `what` names it in the message.
  const Tensor& require_constant(size_t input, std::string_view what) const;
  /// None unless the input is a constant.
  std::optional<Shape> integers(size_t input) const;
  std::optional<float> scalar(size_t input) const { return graph.scalar(node.input(input)); }
  /// Whether the input is sure to hold no negative integer, so that as an index it never counts
  /// from the end.
  bool is_never_negative(size_t input) const;
  /// Whether anything reads the output.
  bool wants(size_t output) const;

  ValueType type(size_t input) const { return graph.type_of(node.input(input)); }
  ValueType output_type(size_t output = 0) const { return graph.type_of(node.output(output)); }
  bool holds_floats(size_t input) const {
    return is_float(type(input).dtype.value_or(DType::Bool));
  }
  std::optional<Shape> sizes(size_t input) const { return type(input).sizes(); }
  /// Throws if the rank is unknown.
  int64_t rank(size_t input) const;
  /// The same axis, counted from the first if the input's rank is known.
  int64_t axis(int64_t axis, size_t input = 0) const;
  /// Negative if the size is unknown.
  int64_t known_size(size_t input, int64_t axis) const;
};

/// Whether two sizes are sure to be equal, because they are one number or have one symbol.
bool are_equal(const Dim& a, const Dim& b);
/// Whether two values are sure to have one size along this axis.
bool have_equal_size(const ValueType& a, const ValueType& b, int64_t axis);

/// The sizes of a Split's results. None unless they are known before it runs.
std::optional<Shape> fixed_split_sizes(const NodeView& split);
inline bool has_fixed_split_sizes(const NodeView& split) {
  return fixed_split_sizes(split).has_value();
}

/// The row for a standard op in a table that is sorted by op. Null if there is none.
template <typename Table>
auto* find_row(const Table& rows, const Node& node) {
  const auto row = std::ranges::lower_bound(rows, node.op, {}, &Table::value_type::op);
  return row != rows.end() && node.is(row->op) ? &*row : nullptr;
}

}  // namespace snugfit
