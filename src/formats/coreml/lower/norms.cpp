#include <algorithm>
#include <cmath>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

/// One that fp16 would round to 0 becomes its least value, so that a constant row gives no NaN.
Var epsilon(Lowerer& to, DType dtype) {
  const float value = to.node().get("epsilon", 1e-5F);
  return to.scalar(dtype, dtype == DType::Float16 && value > 0 ? std::max(value, 0x1p-24F) : value);
}

Shape normalized_axes(Lowerer& to) {
  const int rank = to.in(0).rank();
  return axes_between(axis_within(to.node().integer("axis", -1), rank), rank);
}

Var standardize(Lowerer& to, const Var& x, const Shape& axes, Parameters affine = {}) {
  affine.insert(affine.end(), {{"axes", int_vector(axes)}, {"epsilon", epsilon(to, x.dtype)}});
  return to.unary("layer_norm", x, affine);
}

Var mean_square(Lowerer& to, const Var& x) {
  return to.reduce("reduce_mean", to.binary("mul", x, x), normalized_axes(to), true);
}

Var unit_rms(Lowerer& to, const Var& x) {
  const Var factor = to.unary("rsqrt", mean_square(to, x), {{"epsilon", epsilon(to, x.dtype)}});
  return to.binary("mul", x, factor);
}

/// The squares of ordinary activations overflow fp16, and fp32 would leave the Neural Engine. So
/// each row is first divided by its largest entry m, and the epsilon by the square of m. The floor
/// on m keeps that quotient at 1 or less, and a row of zeros at zero.
Var unit_rms_in_float16(Lowerer& to, const Var& x) {
  const float root = std::sqrt(std::max(to.node().get("epsilon", 1e-5F), 0.0F));
  const Var largest = to.reduce("reduce_max", to.unary("abs", x), normalized_axes(to), true);
  const Var divisor = to.binary("maximum", largest, std::max(root, 0x1p-14F));
  const Var bounded = to.binary("real_div", x, divisor);
  const Var small = to.binary("real_div", to.scalar(x.dtype, root), divisor);
  const Var sum = to.binary("add", mean_square(to, bounded), to.binary("mul", small, small));
  const Var factor = to.unary("rsqrt", sum, {{"epsilon", to.scalar(x.dtype, 0x1p-24F)}});
  return to.binary("mul", bounded, factor);
}

/// Whether the inputs after the first are constants of its type, as MIL's norms need.
bool has_fixed_parameters(const NodeView& site) {
  for (size_t i = 1; i < site.node.inputs.size(); ++i)
    if (site.has(i) && (site.constant(i) == nullptr || site.type(i).dtype != site.type(0).dtype))
      return false;
  return true;
}

}  // namespace

Var lower_layer_norm(Lowerer& to) {
  const Var x = to.in(0);
  const Shape axes = normalized_axes(to);
  const Shape sizes(x.shape.begin() + axes[0], x.shape.end());
  const auto spans_axes = [&](size_t input) {
    return !to.has(input) ||
           std::ranges::equal(to.in(input).shape, sizes,
                              [](int64_t a, int64_t b) { return a == b || (b < 0 && a > 1); });
  };
  if (has_fixed_parameters(to.view()) && spans_axes(1) && spans_axes(2)) {
    Parameters affine{{"gamma", to.in(1)}};
    if (to.has(2)) affine.emplace_back("beta", to.in(2));
    return standardize(to, x, axes, affine);
  }
  const Var standard = standardize(to, x, axes);
  const Var scaled = to.binary("mul", standard, to.in(1));
  return to.has(2) ? to.binary("add", scaled, to.in(2)) : scaled;
}

Var lower_rms_norm(Lowerer& to) {
  const Var x = to.in(0);
  const Var scale = to.in(1);
  const Var unit = x.dtype == DType::Float16 ? unit_rms_in_float16(to, x) : unit_rms(to, x);
  return to.binary("mul", to.cast(unit, scale.dtype), scale);
}

// At rank 5, MIL's `batch_norm` crashes on every compute unit but the CPU.
bool is_native_channel_norm(const NodeView& site) {
  const size_t rank = site.sizes(0).value_or(Shape()).size();
  return has_fixed_parameters(site) && (rank == 3 || rank == 4) && !site.flag("training_mode");
}

Var lower_batch_norm(Lowerer& to) {
  const Var x = to.in(0);
  return to.unary("batch_norm", x,
                  {{"gamma", to.in(1)},
                   {"beta", to.in(2)},
                   {"mean", to.in(3)},
                   {"variance", to.in(4)},
                   {"epsilon", epsilon(to, x.dtype)}});
}

Var lower_instance_norm(Lowerer& to) {
  const Var x = to.in(0);
  return to.unary("instance_norm", x,
                  {{"gamma", to.in(1)}, {"beta", to.in(2)}, {"epsilon", epsilon(to, x.dtype)}});
}

}  // namespace snugfit::coreml
