#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"
#include "graph/op_kinds.h"

namespace snugfit::coreml {
namespace {

bool all_equal(const Tensor* tensor, float value) {
  constexpr int64_t kMostRead = 1 << 16;
  return tensor != nullptr && tensor->count() <= kMostRead &&
         std::ranges::all_of(to_floats(*tensor), [&](float each) { return each == value; });
}

Var fold_inputs(Lowerer& to, std::string_view type) {
  Var result = to.in(0);
  for (size_t i = 1; i < to.node().inputs.size(); ++i) result = to.binary(type, result, to.in(i));
  return result;
}

/// Whether a value is sure to lie within whole-numbered limits, by its type or by a Clip before it.
bool lies_within(const Lowerer& to, const std::string& name, double low, double high) {
  const std::optional<DType> dtype = to.graph.type_of(name).dtype;
  if (dtype == DType::Bool) return true;
  if (dtype && is_integer(*dtype) && integer_range(*dtype).first >= low &&
      integer_range(*dtype).second <= high)
    return true;
  const Node* node = to.index.producer(name);
  if (node != nullptr && is_any(*node, {"Cast", "Ceil", "Floor", "Reshape", "Round", "Squeeze",
                                        "Transpose", "Unsqueeze"}))
    node = to.index.producer(node->input(0));
  if (node == nullptr || !node->is("Clip")) return false;
  const auto is_within = [&](size_t input) {
    const float bound = to.graph.scalar(node->input(input)).value_or(NAN);
    return bound >= low && bound <= high;
  };
  // fp16 may round a larger bound up.
  constexpr double kExactInFloat16 = 2048;
  return is_within(1) && is_within(2) &&
         (high <= kExactInFloat16 || to.graph.type_of(node->output()).dtype != DType::Float16);
}

}  // namespace

Var lower_unary(Lowerer& to) {
  const Var x = to.in(0);
  if (x.dtype == DType::Int32 && to.mil_op() != "abs" && to.mil_op() != "sign")
    fail("Core ML has it for floats only");
  const Var y = to.unary(to.mil_op(), x);
  return to.mil_op() == "abs" ? to.wrapped(y) : y;
}

/// Where MIL's `round` takes a tie depends on the compute unit.
Var lower_round(Lowerer& to) {
  const Var x = to.in(0);
  const Var below = to.unary("floor", x);
  const Var fraction = to.binary("sub", x, below);
  const Var half = to.scalar(x.dtype, 0.5);
  const Var even = to.binary("mul", to.unary("floor", to.binary("mul", below, half)), 2);
  const Var odd_tie = to.binary("logical_and", to.compare("equal", fraction, half),
                                to.compare("not_equal", below, even));
  const Var goes_up = to.binary("logical_or", to.compare("greater", fraction, half), odd_tie);
  return to.select(goes_up, to.binary("add", below, 1), below);
}

/// On the Neural Engine, MIL's `softplus` gives 0 above 10.4.
Var lower_softplus(Lowerer& to) {
  const Var x = to.in(0);
  const Var small = to.unary("exp", to.binary("mul", to.unary("abs", x), -1));
  const Var sum = to.binary("add", small, 1);
  // What the sum rounded away is added back, since for a negative x it is most of the result.
  const Var lost = to.binary("sub", small, to.binary("sub", sum, 1));
  const Var log = to.unary("log", sum, {{"epsilon", to.scalar(x.dtype, 0)}});
  return to.binary("add", to.unary("relu", x), to.binary("add", log, lost));
}

Var lower_with_epsilon(Lowerer& to) {
  const Var x = to.in(0);
  return to.unary(to.mil_op(), x, {{"epsilon", to.scalar(x.dtype, 0)}});
}

Var lower_arithmetic(Lowerer& to) { return to.wrapped(fold_inputs(to, to.mil_op())); }

Var lower_extreme(Lowerer& to) { return fold_inputs(to, to.mil_op()); }

Var lower_comparison(Lowerer& to) {
  const Var x = to.in(0);
  return to.compare(to.mil_op(), x, to.in(1));
}

Var lower_div(Lowerer& to) {
  const Var x = to.in(0);
  const Var y = to.in(1);
  if (is_float(x.dtype)) return to.binary("real_div", x, y);
  // ONNX rounds toward zero, and MIL downward.
  const bool positive = to.graph.scalar(to.node().input(1)).value_or(0) > 0;
  Var sign = to.unary("sign", x);
  if (!positive) sign = to.binary("mul", sign, to.unary("sign", y));
  const Var magnitude = to.unary("abs", x);
  return to.binary("mul", sign,
                   to.binary("floor_div", magnitude, positive ? y : to.unary("abs", y)));
}

Var lower_mod(Lowerer& to) {
  const Var x = to.in(0);
  const Var y = to.in(1);
  if (to.node().integer("fmod", 0) == 0)
    return to.binary("sub", x, to.binary("mul", to.binary("floor_div", x, y), y));
  const Var sign = to.unary("sign", x);
  const Var magnitude = to.unary("abs", x);
  return to.binary("mul", sign, to.binary("mod", magnitude, to.unary("abs", y)));
}

Var lower_pow(Lowerer& to) {
  to.refuse_wrapping();
  Var x = to.in(0);
  const Var exponent = to.in(1);
  const Shape shape = broadcast(x.shape, exponent.shape);
  if (all_equal(to.fixed(1), 2) && shape == x.shape) return to.binary("mul", x, x);
  if (!is_float(x.dtype) && is_float(exponent.dtype)) x = to.cast(x, DType::Float32);
  const Var y = to.cast(exponent, x.dtype);
  // Apple's runtime miscomputes a constant base of 2.
  if (is_float(x.dtype) && all_equal(to.fixed(0), 2))
    return to.unary("exp2", shape == y.shape ? y : to.binary("add", y, to.binary("sub", x, x)));
  return to.binary("pow", x, y);
}

Var lower_neg(Lowerer& to) { return to.wrapped(to.binary("mul", to.in(0), -1)); }

Var lower_is_nan(Lowerer& to) { return to.compare("not_equal", to.in(0), to.in(0)); }

Var lower_is_inf(Lowerer& to) {
  const bool positive = to.node().integer("detect_positive", 1) != 0;
  const bool negative = to.node().integer("detect_negative", 1) != 0;
  const Var x = positive && negative ? to.unary("abs", to.in(0)) : to.in(0);
  const double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
  return to.compare("equal", x, to.scalar(x.dtype, sought));
}

Var lower_cast(Lowerer& to) {
  const Var x = to.in(0);
  const std::optional<DType> dtype = to.has(1) ? to.graph.type_of(to.node().input(1)).dtype
                                               : onnx_type(to.node().integer("to", 0));
  if (!dtype) fail("the type that it casts to is not known");
  const Var y = to.cast(x, program_type(*dtype));
  if (!is_integer(*dtype)) return y;
  const auto [low, high] = integer_range(*dtype);
  return lies_within(to, to.node().input(0), low, high) ? y : to.wrapped(y);
}

Var lower_where(Lowerer& to) {
  const Var condition = to.in(0);
  const Var chosen = to.in(1);
  return to.select(condition, chosen, to.in(2));
}

Var lower_clip(Lowerer& to) {
  Var x = to.in(0);
  const auto bound = [&](size_t input) -> std::optional<Var> {
    const std::optional<float> value = to.view().scalar(input);
    if (to.has(input) && (!value || !is_float(x.dtype))) return to.in(input);
    if (!value || std::abs(*value) > largest_finite(x.dtype)) return std::nullopt;
    return to.scalar(x.dtype, *value);
  };
  const std::optional<Var> low = bound(1);
  const std::optional<Var> high = bound(2);
  if (is_float(x.dtype) && low && high && to.known(*low) != nullptr && to.known(*high) != nullptr &&
      to_floats(*to.known(*low)) < to_floats(*to.known(*high)))
    return to.unary("clip", x, {{"alpha", *low}, {"beta", *high}});
  if (low) x = to.binary("maximum", x, *low);
  return high ? to.binary("minimum", x, *high) : x;
}

Var lower_relu(Lowerer& to) {
  const Var x = to.in(0);
  return is_float(x.dtype) ? to.unary("relu", x) : to.binary("maximum", x, 0);
}

Var lower_leaky_relu(Lowerer& to) {
  return to.unary("leaky_relu", to.in(0), {{"alpha", to.real("alpha", 0.01F)}});
}

Var lower_prelu(Lowerer& to) {
  const Var x = to.in(0);
  if (const Tensor* slope = to.fixed(1); slope != nullptr && is_float(x.dtype)) {
    if (slope->count() == 1)
      return to.unary("leaky_relu", x, {{"alpha", to.scalar(x.dtype, to_floats(*slope)[0])}});
    if (x.rank() == 4 && broadcast(slope->shape(), {1, 1, 1, 1}) == Shape{1, x.shape[1], 1, 1})
      return to.unary(
          "prelu", x,
          {{"alpha", to.weight(to.node().input(1), "vector", slope->reshaped({x.shape[1]}))}});
  }
  const Var negative = to.compare("less", x, to.scalar(x.dtype, 0));
  return to.select(negative, to.binary("mul", x, to.in(1)), x);
}

Var lower_elu(Lowerer& to) { return to.unary("elu", to.in(0), {{"alpha", to.real("alpha", 1)}}); }

Var lower_selu(Lowerer& to) {
  const Var unscaled = to.unary("elu", to.in(0), {{"alpha", to.real("alpha", 1.67326319F)}});
  return to.binary("mul", unscaled, to.real("gamma", 1.05070102F));
}

Var lower_hard_sigmoid(Lowerer& to) {
  return to.unary("sigmoid_hard", to.in(0),
                  {{"alpha", to.real("alpha", 0.2F)}, {"beta", to.real("beta", 0.5F)}});
}

Var lower_gelu(Lowerer& to) {
  const bool tanh = to.view().choice("approximate", {"none", "tanh"}) == "tanh";
  return to.unary("gelu", to.in(0), {{"mode", std::string(tanh ? "TANH_APPROXIMATION" : "EXACT")}});
}

Var lower_swish(Lowerer& to) {
  const Var x = to.in(0);
  if (to.node().get("alpha", 1.0F) == 1) return to.unary("silu", x);
  return to.binary("mul", x, to.unary("sigmoid", to.binary("mul", x, to.real("alpha", 1))));
}

Var lower_random(Lowerer& to) {
  const Node& node = to.node();
  const Shape shape = to.has(0) ? to.in(0).shape : node.get("shape", Shape{});
  if (shape.empty()) fail("Core ML draws no scalars");
  const bool normal = to.mil_op() == "random_normal";
  const auto parameter = [&](const char* attribute, float otherwise) {
    return to.scalar(DType::Float32, node.get(attribute, otherwise));
  };
  return to.op(to.mil_op(),
               {{"shape", to.has(0) ? to.sizes_of(to.in(0)) : to.constant(int_vector(shape))},
                {normal ? "mean" : "low", parameter(normal ? "mean" : "low", 0)},
                {normal ? "stddev" : "high", parameter(normal ? "scale" : "high", 1)},
                {"seed", to.scalar(DType::Int32, node.get("seed", -1.0F))}},
               DType::Float32, shape);
}

}  // namespace snugfit::coreml
