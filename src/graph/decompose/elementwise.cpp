#include <cmath>
#include <numbers>

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"

namespace snugfit::decompose {
namespace {

/// A scale or a zero point, shaped to broadcast along the node's axis.
Value per_axis(const Site& site, size_t input, DType dtype) {
  if (site.flag("block_size")) fail("blocks are not supported");
  const std::optional<Shape> shape = site.type(input).static_shape();
  if (shape && element_count(*shape) == 1) return cast(site.scalar_in(input), dtype);
  return along(cast(site.in(input), dtype), site.axis(site.node.integer("axis", 1)), site.rank(0));
}

}  // namespace

void quantize_linear(const Site& site) {
  const DType codes = site.output_type().dtype.value_or(DType::String);
  if (!is_integer(codes) || (bits_of(codes) != 8 && bits_of(codes) != 16))
    fail("only 8- and 16-bit integers are supported");
  const double levels = std::ldexp(1, bits_of(codes));
  const double low = is_signed_integer(codes) ? -levels / 2 : 0;
  const Value scaled = cast(site.in(0), DType::Float32) / per_axis(site, 1, DType::Float32);
  // The zero point is added to integers, because a target in fp16 does not hold every sum.
  Value steps = cast(clamp(op("Round", {scaled}), 1 - levels, levels - 1), DType::Int32);
  if (site.has(2)) steps = steps + per_axis(site, 2, DType::Int32);
  const Value clipped =
      op("Clip", {steps, scalar(DType::Int32, low), scalar(DType::Int32, low + levels - 1)});
  site.out(cast(clipped, codes));
}

void dequantize_linear(const Site& site) {
  if (site.holds_floats(0)) fail("only integers are supported");
  Value steps = cast(site.in(0), DType::Int32);
  if (site.has(2)) steps = steps - per_axis(site, 2, DType::Int32);
  const Value values = cast(steps, DType::Float32) * per_axis(site, 1, DType::Float32);
  site.out(cast(values, site.output_type().dtype.value_or(DType::Float32)));
}

void mean(const Site& site) {
  Value sum = site.in(0);
  for (size_t input = 1; input < site.node.inputs.size(); ++input) sum = sum + site.in(input);
  site.out(sum / site.node.inputs.size());
}

void dropout(const Site& site) {
  if (site.has(2) && site.scalar(2) != 0) fail("training mode is not supported");
  site.out(site.in(0));
  site.out(op("Expand", {scalar(DType::Bool, 1), shape_of(site.in(0))}), 1);
}

void shrink(const Site& site) {
  const Value x = cast(site.in(0), DType::Float32);
  const float limit = site.node.get("lambd", 0.5F);
  const float bias = site.node.get("bias", 0.0F);
  site.out(cast(select(x < -limit, x + bias, select(x > limit, x - bias, 0)), site.in(0).dtype));
}

// Both are log(x + sqrt(x^2 + c)), which overflows for a large x and loses the digits of a small
// one.
void inverse_hyperbolic(const Site& site) {
  const bool is_sine = site.node.is("Asinh");
  const Value given = cast(site.in(0), DType::Float32);
  const Value x = is_sine ? op("Abs", {given}) : given;
  const Value root = op("Sqrt", {is_sine ? x * x + 1 : (x - 1) * (x + 1)});
  Value y = select(x > 1e4, op("Log", {x}) + std::numbers::ln2, op("Log", {x + root}));
  if (is_sine) y = select(x < 0.05, x - x * x * x / 6, y) * op("Sign", {given});
  site.out(cast(y, site.in(0).dtype));
}

}  // namespace snugfit::decompose
