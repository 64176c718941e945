#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

std::string plus_epsilon(Lifter& to, float usual) {
  const float epsilon = to.real("epsilon", usual);
  const std::string x = to.in("x");
  return epsilon == 0 ? x : to.add("Add", {x, to.number(epsilon)});
}

std::string channel_table(Lifter& to, std::string_view key, std::string_view data, int64_t axis) {
  const std::string table = to.cast(to.var(key).name, DType::Float32);
  return to.var(key).shape.empty() ? table : to.along(table, axis, to.var(data).rank());
}

}  // namespace

std::string lift_unary(Lifter& to) { return to.add(to.onnx_op(), {to.in("x")}); }

std::string lift_binary(Lifter& to) { return to.add(to.onnx_op(), {to.in("x"), to.in("y")}); }

std::string lift_not_equal(Lifter& to) { return to.add("Not", {lift_binary(to)}); }

std::string lift_floor_div(Lifter& to) {
  const std::string x = to.in("x");
  const std::string y = to.in("y");
  if (is_float(to.working_type())) return to.add("Floor", {to.add("Div", {x, y})});
  return to.add("Div", {to.add("Sub", {x, to.add("Mod", {x, y})}), y});
}

std::string lift_mod(Lifter& to) {
  if (!is_float(to.working_type())) return lift_binary(to);
  const std::string whole = to.add("Mul", {lift_floor_div(to), to.in("y")});
  return to.add("Sub", {to.in("x"), whole});
}

std::string lift_with_epsilon(Lifter& to) {
  return to.add(to.onnx_op(), {plus_epsilon(to, to.op().type == "log" ? 0x1p-149F : 1e-4F)});
}

std::string lift_rsqrt(Lifter& to) {
  return to.add("Reciprocal", {to.add("Sqrt", {plus_epsilon(to, 1e-12F)})});
}

std::string lift_square(Lifter& to) { return to.add("Mul", {to.in("x"), to.in("x")}); }

std::string lift_exp2(Lifter& to) { return to.add("Pow", {to.number(2), to.in("x")}); }

std::string lift_cast(Lifter& to) {
  to.define(0, to.var("x").name, /*converts=*/true);
  return {};
}

std::string lift_clip(Lifter& to) {
  return to.add("Clip", {to.in("x"), to.in("alpha"), to.in("beta")});
}

std::string lift_threshold(Lifter& to) { return to.add("Max", {to.in("x"), to.in("alpha")}); }

std::string lift_select(Lifter& to) {
  const std::string condition = to.in("cond");
  if (to.result().dtype != DType::Bool) return to.add("Where", {condition, to.in("a"), to.in("b")});
  // ONNX Runtime has no Where for bools.
  return to.add("Or", {to.add("And", {condition, to.in("a")}),
                       to.add("And", {to.add("Not", {condition}), to.in("b")})});
}

std::string lift_with_alpha(Lifter& to) {
  Attributes attributes{{"alpha", to.real("alpha")}};
  if (to.has("beta")) attributes["beta"] = to.real("beta");
  return to.add(to.onnx_op(), {to.in("x")}, attributes);
}

std::string lift_relu6(Lifter& to) {
  return to.add("Clip", {to.in("x"), to.number(0), to.number(6)});
}

std::string lift_clamped_relu(Lifter& to) {
  return to.add("Min",
                {to.add("LeakyRelu", {to.in("x")}, {{"alpha", to.real("alpha")}}), to.in("beta")});
}

std::string lift_thresholded_relu(Lifter& to) {
  const std::string x = to.in("x");
  return to.add("Where", {to.add("GreaterOrEqual", {x, to.in("alpha")}), x, to.number(0)});
}

std::string lift_prelu(Lifter& to) {
  return to.add("PRelu", {to.in("x"), to.along(to.in("alpha"), 1, to.var("x").rank())});
}

std::string lift_gelu(Lifter& to) {
  const std::string mode = to.text("mode", "EXACT");
  const std::string x = to.in("x");
  if (mode == "SIGMOID_APPROXIMATION")
    return to.add("Mul", {x, to.add("Sigmoid", {to.add("Mul", {x, to.number(1.702F)})})});
  return to.add("Gelu", {x}, {{"approximate", std::string(mode == "EXACT" ? "none" : "tanh")}});
}

std::string lift_silu(Lifter& to) {
  const std::string x = to.in("x");
  return to.add("Mul", {x, to.add("Sigmoid", {x})});
}

std::string lift_linear_activation(Lifter& to) {
  return to.add("Add", {to.add("Mul", {to.in("x"), to.in("alpha")}), to.in("beta")});
}

std::string lift_scaled_tanh(Lifter& to) {
  return to.add("Mul",
                {to.add("Tanh", {to.add("Mul", {to.in("x"), to.in("beta")})}), to.in("alpha")});
}

std::string lift_softplus_parametric(Lifter& to) {
  const std::string inner = to.add("Mul", {to.in("x"), channel_table(to, "beta", "x", 1)});
  return to.add("Mul", {to.add("Softplus", {inner}), channel_table(to, "alpha", "x", 1)});
}

std::string lift_quantize(Lifter& to) {
  const int64_t axis = to.integer("axis", 0);
  const std::string x = to.cast(to.var("input").name, DType::Float32);
  std::string code =
      to.add("Round", {to.add("Div", {x, channel_table(to, "scale", "input", axis)})});
  if (to.has("zero_point"))
    code = to.add("Add", {code, channel_table(to, "zero_point", "input", axis)});
  const float low = is_signed_integer(to.result().dtype) ? -128 : 0;
  to.define(
      0,
      to.add("Clip", {code, to.scalar(DType::Float32, low), to.scalar(DType::Float32, low + 255)}),
      /*converts=*/true);
  return {};
}

std::string lift_dequantize(Lifter& to) {
  const int64_t axis = to.integer("axis", 0);
  std::string codes = to.cast(to.var("input").name, DType::Float32);
  if (to.has("zero_point"))
    codes = to.add("Sub", {codes, channel_table(to, "zero_point", "input", axis)});
  return to.add("Mul", {codes, channel_table(to, "scale", "input", axis)});
}

std::string lift_random(Lifter& to) {
  const bool is_normal = to.op().type == "random_normal";
  const float offset = to.real(is_normal ? "mean" : "low", 0);
  const float width = to.real(is_normal ? "stddev" : "high", 1);
  const float spread = is_normal ? width : width - offset;
  // Some builds of ONNX Runtime abort unless the spread is positive, so any other is applied after.
  Attributes attributes;
  if (spread > 0)
    attributes = {{is_normal ? "mean" : "low", offset}, {is_normal ? "scale" : "high", width}};
  if (const int64_t seed = to.integer("seed", -1); seed >= 0)
    attributes["seed"] = static_cast<float>(seed);
  std::string noise =
      to.add(to.onnx_op(), {to.add("Expand", {to.number(0), to.in_int64("shape")})}, attributes);
  if (spread > 0) return noise;
  return to.add("Add", {to.add("Mul", {noise, to.number(spread)}), to.number(offset)});
}

}  // namespace snugfit::coreml
