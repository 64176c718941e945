#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/cast.h"
#include "base/error.h"
#include "formats/coreml/lower/tensor_ops.h"
#include "model/lowering_driver.h"

namespace snugfit::coreml {

/// The type that holds a Graph's type in a program: integers are int32, and float64 is fp32.
/// Throws if there is none.
DType program_type(DType dtype);

/// A constant in its `program_type`. Masks hold float64's extremes, which become those of fp32. Any
/// other value that does not fit is an error when it is read.
Tensor program_constant(const Tensor& tensor);

/// The least and the greatest value of an integer type.
std::pair<double, double> integer_range(DType dtype);

/// Lowers the nodes of a graph one by one.
class Lowerer : public TensorOps, public LoweringDriver {
 public:
  Lowerer(const Prepared& prepared, Package& package);

  /// Of any name of the graph. Above rank 5 it has the right elements, in no particular shape.
  Var value(const std::string& name);
  void define(const std::string& name, Var var);
  /// Each constant under a name of its own, for the lowerings that rearrange one.
  Var weight(const std::string& name, std::string_view form, const Tensor& values);
  /// The graph's name for each constant of the program.
  const std::map<std::string, std::string>& origins() const { return origins_; }

  // All the rest is about the node that is being lowered.
  const Node& node() const { return *node_; }
  NodeView view() const { return {graph, index, *node_}; }
  /// The first op that its row of the table names.
  std::string_view mil_op() const { return mil_op_; }
  bool has(size_t input) const { return view().has(input); }
  Var in(size_t input);
  /// Null unless the input is a constant.
  const Tensor* fixed(size_t input) const { return view().constant(input); }
  /// None if the input is left out. Throws if it is no constant; `what` names it in the message.
  std::optional<Shape> integers(size_t input, std::string_view what) const;
  /// A float attribute, as a constant of the first input's type.
  Var real(const std::string& attribute, float otherwise);
  Shape result_shape(size_t output = 0) const;
  /// Refuses a result of a narrow integer type, whose wrapping int32 would not follow.
  void refuse_wrapping() const;
  /// Wraps an int32 result around as the node's narrow integer type would. Others stay as they are.
  Var wrapped(const Var& result);

  /// The matrices that a Gather looks rows up in.
  std::map<std::string, Tensor> tables;
  /// For a value above rank 5 with several flexible sizes, the vector of its sizes.
  std::unordered_map<std::string, Var> high_rank_sizes;

 private:
  std::optional<DType> narrow_result_type() const;
  void lower_node(const NodeView& site) override;
  bool stand_in_for(const std::string& name) override;
  bool define_if_empty(const Node& node);

  const Node* node_ = nullptr;
  std::string_view mil_op_;
  std::unordered_map<std::string, Var> values_;
  std::map<std::pair<std::string, std::string>, Var> weights_;
  std::map<std::string, std::string> origins_;
};

}  // namespace snugfit::coreml
