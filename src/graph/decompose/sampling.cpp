#include <array>

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"
#include "graph/resize.h"

namespace snugfit::decompose {
/// The ops that read an image between its pixels. Places are computed in fp32, whatever its type.
namespace {

Value as_float(const Value& x) { return cast(x, DType::Float32); }

/// Where in the input each place of the result lies. The steps are in ONNX Runtime's order, so that
/// a tie between two neighbours falls the same way.
Value source_places(const Site& site, const Resize& form, const Resize::Axis& axis) {
  const Value size = as_float(site.size(0, axis.axis));
  const Value given =
      gather(site.in(form.has_sizes ? Resize::kSizes : Resize::kScales), axis.entry);
  const Value count = form.has_sizes ? given : cast(size * given, DType::Int64);
  const Value scale = form.has_sizes ? as_float(count) / size : given;
  const Value places = as_float(range(0, count));
  if (form.grid == "asymmetric") return places / scale;
  if (form.grid == "align_corners") return places * (size - 1) / maximum(as_float(count) - 1, 1);
  const Value centres = (places + 0.5) / scale;
  if (form.grid == "tf_half_pixel_for_nn") return centres;
  if (form.grid == "half_pixel") return centres - 0.5;
  if (form.grid == "pytorch_half_pixel") return (centres - 0.5) * as_float(count > 1);
  return (size - as_float(count) / scale) * 0.5 + (centres - 0.5);
}

Value nearest(const Resize& form, const Value& places) {
  if (form.rounding == "floor") return op("Floor", {places});
  if (form.rounding == "ceil") return op("Ceil", {places});
  return form.rounding == "round_prefer_ceil" ? op("Floor", {places + 0.5})
                                              : op("Ceil", {places - 0.5});
}

/// The weight of the neighbour that lies `offset` places after the one below.
Value tap_weight(const Site& site, const Resize& form, const Value& fraction, int offset) {
  const Value d = op("Abs", {fraction - offset});
  if (form.mode == "linear") return 1 - d;
  const double a = site.node.get("cubic_coeff_a", -0.75F);
  if (offset == 0 || offset == 1) return (d * (a + 2) - (a + 3)) * d * d + 1;
  return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
}

/// A weighted sum of look-ups along one axis.
Value resampled(const Site& site, const Resize& form, const Resize::Axis& axis, const Value& x) {
  const Value places = source_places(site, form, axis);
  const Value last = site.size(0, axis.axis) - 1;
  if (form.mode == "nearest")
    return gather(x, clamp(cast(nearest(form, places), DType::Int64), 0, last), axis.axis);
  if (!is_float(x.dtype)) fail("only floats can be interpolated");
  const Value below = op("Floor", {places});
  const int reach = form.mode == "linear" ? 1 : 2;
  Values indices;
  Values weights;
  Value total;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Value index = cast(below, DType::Int64) + offset;
    indices.push_back(clamp(index, 0, last));
    weights.push_back(tap_weight(site, form, places - below, offset));
    if (!site.flag("exclude_outside")) continue;
    weights.back() = select(equals(indices.back(), index), weights.back(), 0);
    total = total ? total + weights.back() : weights.back();
  }
  Value sum;
  for (size_t tap = 0; tap < indices.size(); ++tap) {
    const Value weight = cast(total ? weights[tap] / total : weights[tap], x.dtype);
    const Value term = gather(x, indices[tap], axis.axis) * along(weight, axis.axis, form.rank);
    sum = sum ? sum + term : term;
  }
  return sum;
}

/// One of the two pixels around each point, along one axis.
struct Neighbour {
  Value index;   ///< within the image
  Value weight;  ///< 0 if the pixel itself is outside
};

/// `coordinates` run from -1 to 1 across `size` pixels.
std::array<Neighbour, 2> neighbours(const Site& site, const Value& coordinates, const Value& size) {
  const Value last = as_float(size - 1);
  const Value extent = site.flag("align_corners") ? last : as_float(size);
  const Value unbounded = as_float(coordinates) * (extent * 0.5) + last * 0.5;
  const Value place = site.choice("padding_mode", {"zeros", "border"}) == "border"
                          ? clamp(unbounded, 0, last)
                          : clamp(unbounded, -1, as_float(size));
  const Value below = op("Floor", {place});
  const auto neighbour = [&](const Value& index, const Value& weight) {
    const Value inside = clamp(index, 0, size - 1);
    return Neighbour{inside, select(equals(inside, index), weight, 0)};
  };
  const Value first = cast(below, DType::Int64);
  const Value fraction = place - below;
  return {neighbour(first, 1 - fraction), neighbour(first + 1, fraction)};
}

}  // namespace

void resize(const Site& site) {
  const Resize form(site);
  Value x = site.in(0);
  for (const Resize::Axis& axis : form.axes) x = resampled(site, form, axis, x);
  site.out(x);
}

void grid_sample(const Site& site) {
  site.choice("mode", {"linear"});
  if (site.rank(1) != 4) fail("only images are supported");
  const Value height = site.size(0, 2);
  const Value width = site.size(0, 3);
  const auto columns = neighbours(site, slice(site.in(1), 3, 0, 1), width);
  const auto rows = neighbours(site, slice(site.in(1), 3, 1, 2), height);
  const Value pixels = op("Flatten", {transpose(site.in(0), {0, 2, 3, 1})}, {{"axis", int64_t{3}}});
  const Value first_rows = along(range(0, site.size(0, 0)) * height, 0, 4);
  Value sum;
  for (const Neighbour& row : rows) {
    const Value row_starts = (first_rows + row.index) * width;
    for (const Neighbour& column : columns) {
      const Value values = gather(pixels, squeeze(row_starts + column.index, {3}));
      const Value term = values * cast(row.weight * column.weight, values.dtype);
      sum = sum ? sum + term : term;
    }
  }
  site.out(transpose(sum, {0, 3, 1, 2}));
}

}  // namespace snugfit::decompose
