#include <algorithm>
#include <cmath>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

struct Sampling {
  explicit Sampling(const Lowerer& to)
      : node(to.node()),
        mode(node.get<std::string>("mode", "nearest")),
        grid(node.get<std::string>("coordinate_transformation_mode",
                                   to.graph.opset() < 11 ? "asymmetric" : "half_pixel")),
        rounding(node.get<std::string>("nearest_mode",
                                       to.graph.opset() < 11 ? "floor" : "round_prefer_floor")) {}

  /// Where in the input an element of the output lies.
  double source(int64_t index, int64_t from, int64_t size, double scale) const {
    const auto place = static_cast<double>(index);
    const double exact_size = scale * static_cast<double>(from);
    const double centred = (place + 0.5) / scale - 0.5;
    if (grid == "asymmetric") return place / scale;
    if (grid == "half_pixel") return centred;
    if (grid == "pytorch_half_pixel") return size > 1 ? centred : 0;
    if (grid == "align_corners")
      return exact_size == 1 ? 0 : place * static_cast<double>(from - 1) / (exact_size - 1);
    if (grid == "half_pixel_symmetric")
      return centred + static_cast<double>(from) / 2 * (1 - static_cast<double>(size) / exact_size);
    fail("the coordinate mode \"{}\" is not supported", grid);
  }

  double nearest(double place) const {
    if (rounding == "floor") return std::floor(place);
    if (rounding == "ceil") return std::ceil(place);
    return rounding == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  double weight(double distance) const {
    if (mode == "linear") return 1 - distance;
    const double a = node.get("cubic_coeff_a", -0.75F);
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : a * (((distance - 5) * distance + 8) * distance - 4);
  }

  bool has_centred_grid() const { return grid == "half_pixel" || grid == "pytorch_half_pixel"; }

  const Node& node;
  std::string mode;
  std::string grid;
  std::string rounding;
};

std::vector<double> scales_of(Lowerer& to, const Var& x) {
  const Shape axes = to.node().get("axes", axes_between(0, x.rank()));
  const size_t scales_input = to.graph.opset() < 11 ? 1 : 2;
  std::vector<double> scales(x.rank(), 1);
  if (!to.has(3)) {
    const std::vector<float> given = to_floats(to.require_fixed(scales_input, "scales"));
    for (size_t i = 0; i < axes.size(); ++i) scales[axis_within(axes[i], x.rank())] = given.at(i);
    return scales;
  }
  if (to.node().get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch")
    fail("keeping the aspect ratio is not supported");
  const Shape shape = to.result_shape();
  if (unknown_sizes(shape) + unknown_sizes(x.shape) > 0)
    fail("with sizes in place of scales, it needs sizes that are fixed; give them with --shape");
  for (int axis = 0; axis < x.rank(); ++axis)
    scales[axis] = static_cast<double>(shape.at(axis)) / static_cast<double>(x.shape[axis]);
  return scales;
}

/// MIL's own ops, for whole factors on the last two axes.
std::optional<Var> upsample(Lowerer& to, const Var& x, const Sampling& sampling,
                            const std::vector<double>& scales) {
  Shape shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const double scale = scales[axis];
    if (scale != std::floor(scale) || (axis < x.rank() - 2 && scale != 1)) return std::nullopt;
    if (shape[axis] != kUnknownSize) shape[axis] *= static_cast<int64_t>(scale);
  }
  if (x.rank() < 3 || !is_float(x.dtype)) return std::nullopt;
  Parameters parameters{{"x", x},
                        {"scale_factor_height", to.scalar(DType::Int32, scales[x.rank() - 2])},
                        {"scale_factor_width", to.scalar(DType::Int32, scales.back())}};
  const bool repeats = sampling.has_centred_grid()
                           ? sampling.rounding.starts_with("round")
                           : sampling.grid == "asymmetric" && sampling.rounding == "floor";
  if (sampling.mode == "nearest" && repeats)
    return to.op("upsample_nearest_neighbor", parameters, x.dtype, shape);
  const bool corners = sampling.grid == "align_corners";
  if (sampling.mode != "linear" || !(corners || sampling.has_centred_grid())) return std::nullopt;
  parameters.insert(parameters.end(), {{"align_corners", bool_scalar(corners)},
                                       {"half_pixel_centers", bool_scalar(!corners)}});
  return to.op("upsample_bilinear", parameters, x.dtype, shape);
}

/// A weighted sum of look-ups, which can say any grid.
Var resample_axis(Lowerer& to, const Var& x, const Sampling& sampling, int axis, double scale) {
  const int64_t from = x.shape[axis];
  const int64_t size = to.result_shape().at(axis);
  if (from <= 0 || size <= 0) fail("this grid needs sizes that are fixed; give them with --shape");
  const int taps = sampling.mode == "nearest" ? 1 : sampling.mode == "linear" ? 2 : 4;
  if (taps > 1 && !is_float(x.dtype)) fail("integers are not interpolated");
  std::vector<Shape> places(taps, Shape(size));
  std::vector<std::vector<float>> weights(taps, std::vector<float>(size));
  for (int64_t i = 0; i < size; ++i) {
    const double source = sampling.source(i, from, size, scale);
    const double first =
        taps == 1 ? sampling.nearest(source) : std::floor(source) - (taps == 4 ? 1 : 0);
    float total = 0;
    for (int tap = 0; tap < taps; ++tap) {
      const double inside = std::clamp(first + tap, 0.0, static_cast<double>(from - 1));
      places[tap][i] = static_cast<int64_t>(inside);
      if (inside == first + tap || sampling.node.integer("exclude_outside", 0) == 0)
        total += weights[tap][i] =
            static_cast<float>(sampling.weight(std::abs(first + tap - source)));
    }
    for (std::vector<float>& tap : weights) tap[i] /= total;
  }
  Shape column(x.rank() - axis, 1);
  column[0] = size;
  Var sum;
  for (int tap = 0; tap < taps; ++tap) {
    Var term = to.gather(x, to.constant(int_vector(places[tap])), axis);
    if (taps > 1)
      term = to.binary("mul", term, to.constant(float_tensor(x.dtype, column, weights[tap])));
    sum = tap == 0 ? term : to.binary("add", sum, term);
  }
  return sum;
}

}  // namespace

Var lower_resize(Lowerer& to) {
  Var x = to.in(0);
  const Sampling sampling(to);
  if (sampling.node.integer("antialias", 0) != 0) fail("antialiasing is not supported");
  if (sampling.grid == "tf_crop_and_resize") fail("cropping is not supported");
  const std::vector<double> scales = scales_of(to, x);
  constexpr double kLargestScale = 1 << 20;
  if (!std::ranges::all_of(scales, [](double scale) { return scale > 0 && scale < kLargestScale; }))
    fail("its scales are out of range");
  if (const std::optional<Var> native = upsample(to, x, sampling, scales)) return *native;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (scales[axis] != 1) x = resample_axis(to, x, sampling, axis, scales[axis]);
  return x;
}

}  // namespace snugfit::coreml
