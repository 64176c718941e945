#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/cast.h"
#include "base/error.h"
#include "formats/coreml/lower/tensor_ops.h"
#include "graph/editing.h"

namespace snugfit::coreml {

/// The type that holds a Graph's type in a program: integers are int32, and float64 is fp32.
/// Throws if there is none.
DType program_type(DType dtype);

/// A constant in its `program_type`. Masks hold float64's extremes, which become those of fp32. Any
/// other value that does not fit is an error when it is read.
Tensor program_constant(const Tensor& tensor);

/// The least and the greatest value of an integer type.
std::pair<double, double> integer_range(DType dtype);

/// Lowers the nodes of a graph one by one. What a lowering throws is gathered as a refusal.
class Lowerer : public TensorOps {
 public:
  Lowerer(const Graph& graph, Package& package);

  void lower_nodes(const Body& body);
  /// Throws, naming every node that was refused.
  void require_all_lowered() const;

  /// Of any name of the graph. Above rank 5 it has the right elements, in no particular shape.
  Var value(const std::string& name);
  void define(const std::string& name, Var var);
  /// Each constant under a name of its own, for the lowerings that rearrange one.
  Var weight(const std::string& name, std::string_view form, const Tensor& values);
  /// The graph's name for each constant of the program.
  const std::map<std::string, std::string>& origins() const { return origins_; }

  // All the rest is about the node that is being lowered.
  const Node& node() const { return *node_; }
  /// The first op that its row of the table names.
  std::string_view mil_op() const { return mil_op_; }
  bool has(size_t input) const { return !node_->input(input).empty(); }
  Var in(size_t input);
  /// Null unless the input is a constant.
  const Tensor* fixed(size_t input) const { return graph.constant(node_->input(input)); }
  const Tensor& require_fixed(size_t input, std::string_view what) const;
  /// From an attribute or an input, which must then be a constant.
  std::optional<Shape> integers(const std::string& attribute, size_t input) const;
  /// An attribute that has one integer for each of `count` axes.
  Shape per_axis(const std::string& attribute, size_t count, int64_t otherwise) const;
  /// A string attribute, which must be one of `known`. The first of those is its default.
  std::string choice(const std::string& attribute,
                     std::initializer_list<std::string_view> known) const;
  /// A float attribute, as a constant of the first input's type.
  Var real(const std::string& attribute, float otherwise);
  Shape result_shape(size_t output = 0) const;
  /// Refuses a result of a narrow integer type, whose wrapping int32 would not follow.
  void refuse_wrapping() const;
  /// Wraps an int32 result around as the node's narrow integer type would. Others stay as they are.
  Var wrapped(const Var& result);
  /// Whether this axis is known to have one size in both values.
  bool have_equal_size(const std::string& a, const std::string& b, int axis) const;

  const Graph& graph;
  const GraphIndex index;
  /// The matrices that a Gather looks rows up in.
  std::map<std::string, Tensor> tables;

 private:
  std::optional<DType> narrow_result_type() const;
  void lower_node(const Node& node);
  bool define_if_empty(const Node& node);

  const Node* node_ = nullptr;
  std::string_view mil_op_;
  std::unordered_map<std::string, Var> values_;
  std::map<std::pair<std::string, std::string>, Var> weights_;
  std::map<std::string, std::string> origins_;
  std::unordered_set<std::string> lost_;  ///< outputs of refused nodes, of unknown type
  std::map<std::string, std::vector<std::string>> refusals_;
};

}  // namespace snugfit::coreml
