#pragma once

#include <memory>

#include "graph/node_view.h"

/// The expressions that decompositions are written in. An expression becomes nodes only when it is
/// given out, so the order in which C++ evaluates arguments never decides the order of the graph.
namespace snugfit::decompose {

struct Term;

struct Value {
  std::shared_ptr<Term> term;
  DType dtype = DType::Float32;
  size_t output = 0;

  explicit operator bool() const { return term != nullptr; }
};
using Values = std::vector<Value>;
using Attributes = std::map<std::string, Attribute>;

/// A node that is yet to be added, a constant, or a value that the graph has already.
struct Term {
  Node node;  ///< its outputs have names once it has been added
  Values inputs;
  std::optional<Tensor> constant;
  /// The dimensions of its result, where inference could not find them.
  std::optional<std::vector<Dim>> dims;
  bool is_in_body = false;  ///< whether it depends on an input of a loop's body
};

/// A value, or a number that takes the type of the other operand.
struct Operand {
  Operand(Value tensor) : value(std::move(tensor)) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number scalar) : number(static_cast<double>(scalar)) {}
  /// An int64 if the other operand is a number too.
  Value like(const Operand& other) const;

  Value value;
  double number = 0;
};

/// As the end of a slice.
constexpr int64_t kOpenEnd = INT32_MAX;

Value constant(const Tensor& tensor);
Value integers(const Shape& values);
Value scalar(DType dtype, double number);

/// The result has the type of the first input, unless `dtype` is given.
Value op(std::string type, Values inputs, Attributes attributes = {},
         std::optional<DType> dtype = {});
/// An op with one output for each of `dtypes`.
Values op_with_outputs(std::string type, Values inputs, Attributes attributes,
                       const std::vector<DType>& dtypes);
Value binary(std::string type, const Operand& a, const Operand& b);

inline Value operator+(const Operand& a, const Operand& b) { return binary("Add", a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return binary("Sub", a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return binary("Mul", a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return binary("Div", a, b); }
inline Value operator%(const Operand& a, const Operand& b) { return binary("Mod", a, b); }
inline Value operator<(const Operand& a, const Operand& b) { return binary("Less", a, b); }
inline Value operator>(const Operand& a, const Operand& b) { return binary("Greater", a, b); }
inline Value equals(const Operand& a, const Operand& b) { return binary("Equal", a, b); }
inline Value minimum(const Operand& a, const Operand& b) { return binary("Min", a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return binary("Max", a, b); }
Value clamp(const Value& x, const Operand& low, const Operand& high);
Value select(const Value& condition, const Operand& a, const Operand& b);
Value cast(const Value& x, DType dtype);
Value reduce(std::string type, const Value& x, int64_t axis, bool keeps_axis);

Value shape_of(const Value& x);
/// As a scalar.
Value size_of(const Value& x, int64_t axis);
/// A 0 copies the input's size there, and one -1 takes the rest.
Value reshape(const Value& x, const Shape& shape);
Value squeeze(const Value& x, const Shape& axes);
Value unsqueeze(const Value& x, const Shape& axes);
/// Makes a vector broadcast along one axis of a tensor of this rank.
Value along(const Value& vector, int64_t axis, int64_t rank);
Value transpose(const Value& x, const Shape& order);
Value concat(Values parts, int64_t axis = 0);
Value slice(const Value& x, int64_t axis, int64_t start, int64_t end);
Value reversed(const Value& x, int64_t axis);
Value gather(const Value& x, const Operand& indices, int64_t axis = 0);
/// Of int64 scalars.
Value range(const Operand& start, const Operand& end, const Operand& step = 1);
/// An int64 vector with an entry for each axis: `values` at `axes`, and `otherwise` elsewhere.
Value spread_over_axes(const Value& values, const Value& axes, int64_t rank, int64_t otherwise);

/// One node that is being decomposed. Its decomposition throws `Error` to refuse it.
struct Site : NodeView {
  GraphBuilder& builder;

  /// Empty if the input is left out.
  Value in(size_t input) const;
  /// An input that holds one element, as a scalar.
  Value scalar_in(size_t input) const;
  /// A scalar, which is a constant if it can be.
  Value size(size_t input, int64_t axis) const;
  /// Adds the nodes that compute the value, unless nothing reads that output.
  void out(const Value& value, size_t output = 0) const;

  /// A new input for `body`. Its open sizes need symbols.
  Value body_input(DType dtype, std::vector<Dim> dims) const;
  /// What does not depend on `inputs` is computed once, before the body.
  Body body(const Values& inputs, const Values& outputs) const;
  /// Adds the nodes that compute the value, those that belong in a body to `inner`.
  std::string emit(const Value& value, Body* inner = nullptr) const;
};

}  // namespace snugfit::decompose
