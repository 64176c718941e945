#include <algorithm>
#include <cmath>

#include "formats/coreml/lower/known_elements.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

struct Sampling {
  explicit Sampling(const Lowerer& to)
      : node(to.node()),
        mode(to.choice("mode", {"nearest", "linear", "cubic"})),
        grid(to.graph.opset() < 11 ? "asymmetric"
                                   : to.choice("coordinate_transformation_mode",
                                               {"half_pixel", "align_corners", "asymmetric",
                                                "half_pixel_symmetric", "pytorch_half_pixel"})),
        rounding(to.graph.opset() < 11
                     ? "floor"
                     : to.choice("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  /// Where in the input an element of the output lies. It is computed in fp32 and in ONNX
  /// Runtime's order, so that a tie between two neighbours falls the same way.
  float source(int64_t index, int64_t from_size, int64_t to_size, float scale) const {
    const auto place = static_cast<float>(index);
    const auto from = static_cast<float>(from_size);
    const auto size = static_cast<float>(to_size);
    const float centred = (place + 0.5F) / scale - 0.5F;
    if (grid == "asymmetric") return place / scale;
    if (grid == "half_pixel") return centred;
    if (grid == "pytorch_half_pixel") return size > 1 ? centred : 0;
    if (grid == "align_corners") return size > 1 ? place * (from - 1) / (size - 1) : 0;
    return centred + from / 2 * (1 - size / (scale * from));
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

/// The scale of an axis whose size, before or after, is known only at run time.
constexpr double kUnknownScale = -1;

/// The size that the node's `sizes` ask of an axis, as a scalar.
Var wanted_size(Lowerer& to, int axis) {
  const int rank = to.in(0).rank();
  Shape axes = to.node().get("axes", axes_between(0, rank));
  for (int64_t& each : axes) each = axis_within(each, rank);
  const auto place = std::ranges::find(axes, axis) - axes.begin();
  const Elements known = known_elements(to.graph, to.index, to.node().input(3));
  if (place == std::ssize(axes)) return to.size_of(to.in(0), axis);
  if (place < std::ssize(known) && known[place]) return to.constant(int_scalar(*known[place]));
  return to.slice(to.in(3), {{0, place, std::nullopt, 1, true}});
}

std::vector<double> scales_of(Lowerer& to, const Var& x) {
  const Shape axes = to.node().get("axes", axes_between(0, x.rank()));
  const size_t scales_input = to.graph.opset() < 11 ? 1 : 2;
  std::vector<double> scales(x.rank(), 1);
  if (!to.has(3)) {
    const std::vector<float> given = to_floats(to.require_fixed(scales_input, "scales"));
    for (size_t i = 0; i < axes.size(); ++i) scales[axis_within(axes[i], x.rank())] = given.at(i);
    if (!std::ranges::all_of(scales, [](double scale) { return scale > 0; }))
      fail("its scales are out of range");
    return scales;
  }
  if (to.node().get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch")
    fail("keeping the aspect ratio is not supported");
  const Shape shape =
      to.graph.type_of(to.node().output()).sizes().value_or(Shape(x.rank(), kUnknownSize));
  for (const int64_t named : axes) {
    const int axis = axis_within(named, x.rank());
    if (to.have_equal_size(to.node().input(0), to.node().output(), axis)) continue;
    const Tensor* wanted = to.known(wanted_size(to, axis));
    const int64_t size = wanted != nullptr ? to_integers(*wanted)[0] : shape.at(axis);
    scales[axis] = size == kUnknownSize || x.shape[axis] == kUnknownSize
                       ? kUnknownScale
                       : static_cast<double>(size) / static_cast<double>(x.shape[axis]);
  }
  return scales;
}

/// MIL's own ops, for whole factors on the last two axes.
std::optional<Var> upsample(Lowerer& to, const Var& x, const Sampling& sampling,
                            const std::vector<double>& scales) {
  Shape shape = x.shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const double scale = scales[axis];
    if (scale < 1 || scale != std::floor(scale) || (axis < x.rank() - 2 && scale != 1))
      return std::nullopt;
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
  const float exact_size = static_cast<float>(scale) * static_cast<float>(from);
  const int64_t size = to.has(3) ? std::llround(scale * static_cast<double>(from))
                                 : static_cast<int64_t>(exact_size);
  // There, ONNX's definition and ONNX Runtime put the corners in different places.
  if (sampling.grid == "align_corners" && !to.has(3) && exact_size != std::floor(exact_size))
    fail("align_corners needs sizes, or scales that give whole sizes");
  if (from <= 0 || size <= 0) fail("an empty axis is not supported");
  const int taps = sampling.mode == "nearest" ? 1 : sampling.mode == "linear" ? 2 : 4;
  std::vector<Shape> places(taps, Shape(size));
  std::vector<std::vector<float>> weights(taps, std::vector<float>(size));
  for (int64_t i = 0; i < size; ++i) {
    const double source = sampling.source(i, from, size, static_cast<float>(scale));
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

/// `Sampling::source` for every element, computed by the program.
Var sources_at_run_time(Lowerer& to, const Sampling& sampling, const Var& from, const Var& size,
                        const Var& scale) {
  const Var places = to.cast(to.count_up(size), DType::Float32);
  const Var steps = to.binary("sub", to.cast(size, DType::Float32), 1);
  if (sampling.grid == "asymmetric") return to.binary("real_div", places, scale);
  if (sampling.grid == "align_corners")
    return to.binary("real_div", to.binary("mul", places, to.binary("sub", from, 1)),
                     to.binary("maximum", steps, 1));
  if (!sampling.has_centred_grid()) fail("the grid {} needs sizes that are fixed", sampling.grid);
  const Var centred =
      to.binary("sub", to.binary("real_div", to.binary("add", places, 0.5), scale), 0.5);
  if (sampling.grid == "half_pixel") return centred;
  return to.binary("mul", centred, to.binary("minimum", steps, 1));
}

/// `Sampling::weight` of a cubic tap that lies within one step of its source, or within two.
Var cubic_weight(Lowerer& to, const Sampling& sampling, const Var& distance, bool is_near) {
  const double a = sampling.node.get("cubic_coeff_a", -0.75F);
  const std::vector<double> factors = is_near ? std::vector<double>{a + 2, -a - 3, 0, 1}
                                              : std::vector<double>{a, -5 * a, 8 * a, -4 * a};
  Var weight = to.scalar(DType::Float32, factors[0]);
  for (size_t i = 1; i < factors.size(); ++i)
    weight = to.binary("add", to.binary("mul", weight, distance), factors[i]);
  return weight;
}

/// As `resample_axis`, with the places and their weights computed by the program.
Var resample_axis_at_run_time(Lowerer& to, const Var& x, const Sampling& sampling, int axis,
                              double given_scale) {
  const Var from = to.cast(to.size_of(x, axis), DType::Float32);
  const Var size = to.has(3) ? wanted_size(to, axis)
                             : to.cast(to.binary("mul", from, given_scale), DType::Int32);
  const Var scale = to.has(3) ? to.binary("real_div", to.cast(size, DType::Float32), from)
                              : to.scalar(DType::Float32, given_scale);
  const Var source = sources_at_run_time(to, sampling, from, size, scale);
  const auto look_up = [&](const Var& places) {
    const Var inside =
        to.binary("minimum", to.binary("maximum", places, 0), to.binary("sub", from, 1));
    return to.gather(x, to.cast(inside, DType::Int32), axis);
  };
  if (sampling.mode == "nearest") {
    const bool ceils = sampling.rounding == "ceil" || sampling.rounding == "round_prefer_floor";
    const double shift = !sampling.rounding.starts_with("round") ? 0 : ceils ? -0.5 : 0.5;
    return look_up(to.unary(ceils ? "ceil" : "floor", to.binary("add", source, shift)));
  }
  const bool is_cubic = sampling.mode == "cubic";
  if (is_cubic && sampling.node.integer("exclude_outside", 0) != 0)
    fail("exclude_outside needs sizes that are fixed");
  const Var below = to.unary("floor", source);
  std::optional<Var> sum;
  for (const int64_t tap : is_cubic ? Shape{-1, 0, 1, 2} : Shape{0, 1}) {
    const Var places = to.binary("add", below, static_cast<double>(tap));
    const Var distance = to.unary("abs", to.binary("sub", places, source));
    const Var weight = is_cubic ? cubic_weight(to, sampling, distance, tap == 0 || tap == 1)
                                : to.binary("sub", to.scalar(DType::Float32, 1), distance);
    const Var column = to.expand_dims(to.cast(weight, x.dtype), axes_between(1, x.rank() - axis));
    const Var term = to.binary("mul", look_up(places), column);
    sum = sum ? to.binary("add", *sum, term) : term;
  }
  return *sum;
}

}  // namespace

Var lower_resize(Lowerer& to) {
  Var x = to.in(0);
  Sampling sampling(to);
  if (sampling.node.integer("antialias", 0) != 0) fail("antialiasing is not supported");
  const std::vector<double> scales = scales_of(to, x);
  constexpr double kLargestScale = 1 << 20;
  if (!std::ranges::all_of(scales,
                           [](double scale) { return scale != 0 && scale < kLargestScale; }))
    fail("its scales are out of range");
  if (const std::optional<Var> native = upsample(to, x, sampling, scales)) return *native;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const double scale = scales[axis];
    if (scale == 1) continue;
    // Opset 10 has no nearest_mode, and ONNX Runtime rounds up where it shrinks an axis.
    if (to.graph.opset() < 11) sampling.rounding = scale < 1 ? "ceil" : "floor";
    if (sampling.mode != "nearest" && !is_float(x.dtype)) fail("integers are not interpolated");
    x = scale == kUnknownScale || x.shape[axis] == kUnknownSize
            ? resample_axis_at_run_time(to, x, sampling, axis, scale)
            : resample_axis(to, x, sampling, axis, scale);
  }
  return x;
}

}  // namespace snugfit::coreml
