#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/cast.h"
#include "base/error.h"
#include "formats/coreml/lift/function.h"
#include "model/refusals.h"

namespace snugfit::coreml {

/// Throws, naming every op that has no form in a Graph.
Graph lift_package(const Package& package);

using Attributes = std::map<std::string, Attribute>;

/// Turns ops into nodes of opset 21. What a lifting throws is gathered as a refusal.
class Lifter : public GraphBuilder {
 public:
  using GraphBuilder::GraphBuilder;

  /// The nodes of a block's ops, and the names of its inputs and outputs.
  Body lift_block(const Block& block);
  void require_all_lifted() const;

  // All the rest is about the op that is being lifted.
  const Op& op() const { return *op_; }
  /// The first op that its row of the table names.
  std::string onnx_op() const { return std::string(onnx_op_); }
  bool has(std::string_view key) const { return op_->inputs.contains(key); }
  const std::vector<Var>& all(std::string_view key) const;
  const Var& var(std::string_view key) const { return all(key).at(0); }
  const Var& result() const { return op_->outputs.at(0); }
  /// An operand; a float one in the type that the op computes in.
  std::string in(std::string_view key) { return working(var(key)); }
  std::string working(const Var& value);
  /// Empty if the op lacks it.
  std::string optional(std::string_view key) { return has(key) ? in(key) : ""; }
  std::string in_int64(std::string_view key);
  /// A scalar of the type that the op computes in.
  std::string number(float value) { return scalar(working_type_, value); }
  DType working_type() const { return working_type_; }

  /// Of parameters that must be constants.
  Shape list(std::string_view key, std::optional<Shape> otherwise = {}) const;
  int64_t integer(std::string_view key, std::optional<int64_t> otherwise = {}) const;
  float real(std::string_view key, std::optional<float> otherwise = {}) const;
  std::string text(std::string_view key, const char* otherwise) const;
  /// The parameter "axis", counted from the first axis of the operand.
  int64_t axis_of(std::string_view operand, std::optional<int64_t> otherwise = {}) const;

  std::string index(int64_t value) {
    return constant(prefix + "/index", Tensor::of(DType::Int64, {}, Shape{value}));
  }
  std::string sizes_of(const std::string& value, int64_t first, int64_t end);
  std::string slice(const std::string& value, int64_t axis, int64_t begin, int64_t end,
                    int64_t step = 1);
  std::string concat(std::vector<std::string> values, int64_t axis) {
    return add("Concat", std::move(values), {{"axis", axis}});
  }
  std::string unsqueeze(const std::string& value, const Shape& axes);
  std::string transpose(const std::string& value, const Shape& order) {
    return add("Transpose", {value}, {{"perm", order}});
  }
  std::string reshape(const std::string& value, const std::string& sizes) {
    return add("Reshape", {value, sizes}, {{"allowzero", int64_t{1}}});
  }
  /// A vector, shaped to run along `axis` of a tensor of this rank.
  std::string along(const std::string& vector, int64_t axis, int rank);
  std::vector<std::string> add_several(std::string op, std::vector<std::string> inputs,
                                       size_t outputs, Attributes attributes = {});
  /// Makes a value of the working type, or of any other if it `converts`, the op's output.
  void define(size_t output, const std::string& value, bool converts = false);

 private:
  void lift_op(const Op& op);
  const Tensor& fixed(std::string_view key) const;

  const Op* op_ = nullptr;
  std::string_view onnx_op_;
  DType working_type_ = DType::Float32;
  size_t first_node_ = 0;
  Refusals refusals_;
};

}  // namespace snugfit::coreml
