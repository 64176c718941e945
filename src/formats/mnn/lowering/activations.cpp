#include <cmath>

#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

void activate(const Site& site, bool keeps_zero, const std::function<Value(Value)>& compute) {
  lower_elementwise(site, 1, keeps_zero, [&](const Values& x) { return compute(x[0]); });
}

Value clipped(Value x, float low, float high) {
  return x.builder->add(op::kClip, {x}, true, Table().real(0, low).real(1, high));
}

}  // namespace

void lower_relu(const Site& site) {
  const float slope = site.node.is("Relu") ? 0 : site.node.get("alpha", 0.01F);
  if (Op* convolution = site.sole_convolution(0); convolution != nullptr && slope == 0) {
    convolution->parameters.flag(common_field::Relu, true);
    return site.out(site.packed(0)->with(site.packed(0)->value));
  }
  activate(site, true, [&](Value x) { return relu(x, slope); });
}

void lower_prelu(const Site& site) {
  const Value x = site.in(0);
  const Value below = minimum(x, 0);
  site.out(below * site.in(1) + relu(x));
}

void lower_clip(const Site& site) {
  const auto low = site.has(1) ? site.scalar(1) : -HUGE_VALF;
  const auto high = site.has(2) ? site.scalar(2) : HUGE_VALF;
  if (low && high && *low <= *high && (site.packed(0) != nullptr || site.in(0).is_float))
    return activate(site, *low <= 0 && *high >= 0,
                    [&](Value x) { return clipped(x, *low, *high); });
  Value x = site.in(0);
  if (site.has(1)) x = maximum(x, squeeze(site.in(1)));
  site.out(site.has(2) ? minimum(x, squeeze(site.in(2))) : x);
}

void lower_elu(const Site& site) {
  const bool is_selu = site.node.is("Selu");
  const float alpha = site.node.get("alpha", is_selu ? 1.67326319F : 1.0F);
  activate(site, true, [&](Value x) {
    const Value below = unary(Unary::Expm1, minimum(x, 0));
    const Value scaled = alpha == 1 ? below : below * alpha;
    const Value y = scaled + relu(x);
    return is_selu ? y * site.node.get("gamma", 1.05070102F) : y;
  });
}

void lower_gelu(const Site& site) {
  const bool is_exact = site.choice("approximate", {"none", "tanh"}) == "none";
  activate(site, true, [&](Value x) { return unary(is_exact ? Unary::Gelu : Unary::GeluTanh, x); });
}

void lower_sigmoid(const Site& site) {
  if (site.lowerer.loop_steps.empty()) return lower_unary(site, Unary::Sigmoid);
  // In fp16, MNN's own sigmoid is an estimate that stops at 0.998, so a gated state would leak
  // away.
  activate(site, false, [](Value x) { return unary(Unary::Tanh, x * 0.5) * 0.5 + 0.5; });
}

void lower_swish(const Site& site) {
  const float alpha = site.node.get("alpha", 1.0F);
  activate(site, true, [&](Value x) {
    return alpha == 1 ? unary(Unary::Silu, x) : x * unary(Unary::Sigmoid, x * alpha);
  });
}

void lower_hard_sigmoid(const Site& site) {
  const bool is_swish = site.node.is("HardSwish");
  const float alpha = site.node.get("alpha", is_swish ? 1.0F / 6 : 0.2F);
  activate(site, is_swish, [&](Value x) {
    const Value gate = clipped(x * alpha + site.node.get("beta", 0.5F), 0, 1);
    return is_swish ? x * gate : gate;
  });
}

void lower_softplus(const Site& site) {
  activate(site, false, [](Value x) {
    const Value excess = unary(Unary::Log1p, unary(Unary::Exp, -unary(Unary::Abs, x)));
    return excess + relu(x);
  });
}

void lower_softsign(const Site& site) {
  activate(site, true, [](Value x) { return x / (unary(Unary::Abs, x) + 1); });
}

}  // namespace snugfit::mnn
