#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

float epsilon_of(const Site& site) { return site.node.get("epsilon", 1e-5F); }

Shape last_axes(int64_t count) {
  if (count <= 0) fail("it has no axis to normalize");
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

Table normalizing(const Site& site, const Shape& axes) {
  return Table()
      .integers(norm_field::Axes, axes)
      .real(norm_field::Epsilon, epsilon_of(site))
      .flag(norm_field::IsRms, site.node.is("RMSNormalization"));
}

/// Whether the input is a constant with an entry for each place that is normalized together.
bool covers(const Site& site, size_t input, const Shape& axes) {
  const Tensor* tensor = site.constant(input);
  if (tensor == nullptr || tensor->rank() != std::ssize(axes)) return false;
  for (size_t i = 0; i < axes.size(); ++i)
    if (tensor->shape()[i] <= 1 && site.known_size(0, axes[i]) != 1) return false;
  return true;
}

}  // namespace

void lower_layer_norm(const Site& site) {
  const int64_t axis = site.axis(site.node.integer("axis", -1));
  const Shape axes = last_axes(axis < 0 ? -axis : site.rank(0) - axis);
  const Value x = site.in(0);
  Table parameters = normalizing(site, axes);
  const bool is_fused = covers(site, 1, axes) && (!site.has(2) || covers(site, 2, axes));
  if (is_fused) {
    // MNN ignores a scale that comes without a bias.
    const std::vector<float> scale = to_floats(*site.constant(1));
    const auto bias = site.has(2) ? to_floats(*site.constant(2)) : std::vector<float>(scale.size());
    if (bias.size() != scale.size()) fail("its scale and its bias differ in size");
    parameters.reals(norm_field::Scale, scale).reals(norm_field::Bias, bias);
  }
  Value y = site.builder.add(op::kLayerNorm, {x}, true, std::move(parameters));
  if (!is_fused) y = y * site.in(1);
  if (!is_fused && site.has(2)) y = y + site.in(2);
  site.out(y);
  if (!site.wants(1) && !site.wants(2)) return;
  const Value mean = reduce(Reduction::Mean, x, axes, true);
  const Value variance = reduce(Reduction::Mean, unary(Unary::Square, x - mean), axes, true);
  site.out(mean, 1);
  site.out(unary(Unary::Rsqrt, variance + epsilon_of(site)), 2);
}

}  // namespace snugfit::mnn
