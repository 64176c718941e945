#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nn/network.h"

/// ONNX's ops on typed values.
namespace snugfit::nn {

/// A size or an index: a number where it is known, and otherwise an int64 value of shape [1].
struct Size {
  Size(int64_t number = kOpen) : number(number) {}
  explicit Size(Value computed) : computed(std::move(computed)) {}

  Value value_in(Network& net) const { return computed ? *computed : net.integer_list({number}); }

  int64_t number = kOpen;
  std::optional<Value> computed;
};

/// For `reshape`: whatever size is left.
inline constexpr int64_t kRest = -1;
/// For `slice`: the end of the axis.
inline constexpr int64_t kEnd = INT64_MAX;

Size size_of(const Value& x, int axis);
Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);

Value unary(const std::string& op, const Value& x);
/// The operands broadcast. A comparison gives bools.
Value binary(const std::string& op, const Value& a, const Value& b);
Value binary(const std::string& op, const Value& a, double b);
Value where(const Value& condition, const Value& a, const Value& b);
/// Zeros where the condition is false, even if `x` is not finite there.
Value masked(const Value& x, const Value& condition);
Value cast(const Value& x, DType dtype);

Value operator+(const Value& a, const auto& b) { return binary("Add", a, b); }
Value operator-(const Value& a, const auto& b) { return binary("Sub", a, b); }
Value operator*(const Value& a, const auto& b) { return binary("Mul", a, b); }
Value operator/(const Value& a, const auto& b) { return binary("Div", a, b); }
Value less(const Value& a, const auto& b) { return binary("Less", a, b); }

Value matmul(const Value& a, const Value& b);
/// The axes stay, with size 1.
Value reduce(const std::string& op, const Value& x, const Shape& axes);
/// Along the last axis, which goes, as int32.
Value arg_max(const Value& x);

struct Largest {
  Value values;
  Value indices;  ///< int32
};

/// Along the last axis, in descending order.
Largest largest(const Value& x, int64_t count);

Value reshape(const Value& x, const std::vector<Size>& sizes);
Value transpose(const Value& x, const Shape& order);
/// The axes are those of the result, in ascending order.
Value unsqueeze(const Value& x, const Shape& axes);
Value squeeze(const Value& x, int axis);
Value slice(const Value& x, int axis, const Size& begin, const Size& end);
Value gather(const Value& x, int axis, const Value& indices);
Value concat(const std::vector<Value>& parts, int axis);
/// 0, 1, 2 and so on below `count`, as int32.
Value count_up(Network& net, const Size& count);

}  // namespace snugfit::nn
