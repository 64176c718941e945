#pragma once

#include <optional>

#include "formats/mnn/builder.h"

/// MNN's ops as functions of values. Where MNN's own op is wrong for some inputs, the function
/// either avoids that or says what it requires.
namespace snugfit::mnn {

/// A value, or a number that takes the type of the other operand.
struct Operand {
  Operand(Value tensor) : value(tensor) {}
  Operand(double scalar) : number(scalar) {}
  Value like(Value other) const {
    return value ? value : other.builder->scalar(number, other.is_float);
  }

  Value value;
  double number = 0;
};

/// As the end of a slice.
constexpr int64_t kToTheEnd = int64_t{1} << 30;

Value unary(Unary operation, Value x);
Value binary(Binary operation, Operand a, Operand b);
inline Value operator+(Operand a, Operand b) { return binary(Binary::Add, a, b); }
inline Value operator-(Operand a, Operand b) { return binary(Binary::Sub, a, b); }
inline Value operator*(Operand a, Operand b) { return binary(Binary::Mul, a, b); }
inline Value operator/(Operand a, Operand b) { return binary(Binary::Div, a, b); }
inline Value operator<(Operand a, Operand b) { return binary(Binary::Less, a, b); }
inline Value operator>(Operand a, Operand b) { return binary(Binary::Greater, a, b); }
inline Value operator-(Value x) { return unary(Unary::Neg, x); }
/// Of integers, the two must have one shape, unless either is a scalar.
Value minimum(Operand a, Operand b);
Value maximum(Operand a, Operand b);
inline Value clamp(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
inline Value differs(Operand a, Operand b) { return binary(Binary::NotEqual, a, b); }
Value equals(Operand a, Operand b);
/// The product, minimum or maximum of two integers. On x86, MNN's own go through floats, and so
/// are exact only up to 2^24.
Value exactly(Reduction operation, Value a, Operand b, bool have_one_shape = false);
Value relu(Value x, float slope = 0);
Value round_to_even(Value x);
/// One of the two must be a value. Unless either is a scalar, `a` must not be larger than `b`.
Value select(Value condition, Operand a, Operand b);
Value cast(Value x, Type type);
Value as_float(Value x);
Value as_integer(Value x);

Value converted(Value x, Order from, Order to);
Value shape_of(Value x);
/// A vector of the sizes from `begin` up to `end`. Negative axes count from the last.
Value sizes_of(Value x, int64_t begin, int64_t end);
Value size_of(Value x, int64_t axis);
/// Of a vector of sizes, as a vector of one.
Value product(Value sizes);
/// A 0 copies the input's size there, and one -1 takes the rest.
Value reshape(Value x, const Shape& shape);
Value reshape(Value x, Value shape);
/// A 0 is a size of 0.
Value reshape_exactly(Value x, Value shape);
/// With no axes, every axis of size 1 goes.
Value squeeze(Value x, const Shape& axes = {});
Value unsqueeze(Value x, const Shape& axes);
/// Makes a vector broadcast along one axis of a tensor.
Value along(Value vector, int64_t axis, int64_t rank);
Value permute(Value x, const Shape& order);
Value concat(const Values& parts, int64_t axis = 0);
Value broadcast(Value x, Value shape);
Value fill(Value shape, Value scalar);
/// The bounds are vectors, and none is below minus the size of its axis.
Value slice(Value x, Value starts, Value ends, const Shape& axes);
Value slice(Value x, int64_t axis, int64_t start, int64_t end);
/// Of integer scalars.
Value range(Operand start, Value end, Operand step = 1);
/// Indices are not negative.
Value gather(Value x, Value indices, int64_t axis);
Value reversed(Value x, int64_t axis);
/// With zeros; `amounts` has a pair for each axis, and none is negative.
Value pad(Value x, Value amounts);
/// The axes are not empty, unless it is a sum along one.
Value reduce(Reduction operation, Value x, const Shape& axes, bool keep_dims);
/// Along an axis that may be empty, which gives `of_nothing`. The axis stays.
Value reduce_or(Reduction operation, Value x, int64_t axis, double of_nothing);
/// MNN broadcasts the batch rightly only if it has one axis, or if one operand is a single matrix.
Value matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);

}  // namespace snugfit::mnn
