#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"

namespace snugfit::decompose {
namespace {

/// Sees the input as `shape`, if that is given, and normalizes all but its first two axes.
void normalize_groups(const Site& site, const Value& shape, const Shape& parameter_shape) {
  const Value x = site.in(0);
  const Value y = op("LayerNormalization",
                     {shape ? op("Reshape", {x, shape}) : x, reshape(site.in(1), parameter_shape),
                      reshape(site.in(2), parameter_shape)},
                     {{"axis", int64_t{2}}, {"epsilon", site.node.get("epsilon", 1e-5F)}});
  site.out(shape ? op("Reshape", {y, shape_of(x)}, {{"allowzero", int64_t{1}}}) : y);
}

}  // namespace

void batch_norm(const Site& site) {
  if (site.flag("training_mode") || site.wants(1)) fail("training mode is not supported");
  const auto parameter = [&](size_t input) { return cast(site.in(input), DType::Float32); };
  const auto per_channel = [&](const Value& vector) {
    return along(cast(vector, site.in(0).dtype), 1, site.rank(0));
  };
  const Value deviation = op("Sqrt", {parameter(4) + site.node.get("epsilon", 1e-5F)});
  const Value centred = site.in(0) - per_channel(site.in(3));
  site.out(centred * per_channel(parameter(1) / deviation) + per_channel(site.in(2)));
}

void instance_norm(const Site& site) {
  const bool is_rows = site.sizes(0) && site.rank(0) == 3;
  normalize_groups(site, is_rows ? Value() : integers({0, 0, -1}), {-1, 1});
}

// The scale and the bias have a value for each channel or, before opset 21, for each group.
void group_norm(const Site& site) {
  const int64_t groups = site.node.integer("num_groups", 1);
  const Value channels = unsqueeze(site.size(0, 1) / groups, {0});
  normalize_groups(site, concat({integers({0, groups}), channels, integers({-1})}),
                   {groups, -1, 1});
}

void lp_norm(const Site& site) {
  const int64_t p = site.node.integer("p", 2);
  if (p != 1 && p != 2) fail("a p of {} is not supported", p);
  const Value x = cast(site.in(0), DType::Float32);
  const Value norm =
      reduce(p == 1 ? "ReduceL1" : "ReduceL2", x, site.node.integer("axis", -1), true);
  site.out(cast(x / select(norm > 0, norm, 1), site.in(0).dtype));
}

}  // namespace snugfit::decompose
