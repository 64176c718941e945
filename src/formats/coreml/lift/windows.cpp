#include <algorithm>

#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

size_t spatial_axes(const Lifter& to) {
  if (to.var("x").rank() < 3) fail("its input has no spatial axis");
  return to.var("x").shape.size() - 2;
}

/// All the fronts, and then all the backs.
Shape explicit_pads(const Lifter& to) {
  const size_t axes = spatial_axes(to);
  Shape pads(2 * axes);
  if (to.text("pad_type", "valid") != "custom") return pads;
  const Shape pairs = to.list("pad", pads);
  for (size_t i = 0; i < pads.size(); ++i) pads[i % 2 * axes + i / 2] = pairs.at(i);
  return pads;
}

Attributes window_of(const Lifter& to, const Shape& kernel) {
  const size_t axes = spatial_axes(to);
  const Shape strides = to.list("strides", Shape(axes, 1));
  const Shape dilations = to.list("dilations", Shape(axes, 1));
  if (strides.size() != axes || dilations.size() != axes || kernel.size() != axes ||
      std::ranges::min(strides) < 1)
    fail("its window does not suit its input");
  Attributes attributes{{"strides", strides},
                        {"dilations", dilations},
                        {"kernel_shape", kernel},
                        {"pads", explicit_pads(to)}};
  const std::string type = to.text("pad_type", "valid");
  if (!type.starts_with("same") || to.op().type == "conv_transpose") return attributes;

  // ONNX Runtime cannot work out the padding of a dilated window, so it is spelt out if it can be.
  Shape pads(2 * axes);
  for (size_t i = 0; i < axes; ++i) {
    const int64_t size = to.var("x").shape[i + 2];
    if (size == kUnknownSize && strides[i] > 1) {
      attributes.erase("pads");
      attributes["auto_pad"] = std::string(type == "same" ? "SAME_UPPER" : "SAME_LOWER");
      return attributes;
    }
    const int64_t total = std::max<int64_t>(0, (divide_up(size, strides[i]) - 1) * strides[i] +
                                                   (kernel[i] - 1) * dilations[i] + 1 - size);
    pads[i] = type == "same" ? total / 2 : total - total / 2;
    pads[axes + i] = total - pads[i];
  }
  attributes["pads"] = pads;
  return attributes;
}

Attributes convolution_of(const Lifter& to) {
  const Shape& weight = to.var("weight").shape;
  if (weight.size() < 3) fail("its weight has no kernel");
  Attributes attributes = window_of(to, {weight.begin() + 2, weight.end()});
  attributes["group"] = to.integer("groups", 1);
  return attributes;
}

std::string convolve(Lifter& to, const Attributes& attributes) {
  std::vector<std::string> inputs{to.in("x"), to.in("weight")};
  if (to.has("bias")) inputs.push_back(to.in("bias"));
  return to.add(to.onnx_op(), inputs, attributes);
}

/// `grid` is one of MIL's sampling modes, "NEAREST" or "NEAREST_CENTRE". The sizes are those of the
/// last `count` axes.
std::string resample(Lifter& to, const std::string& grid, int64_t count, const std::string& sizes) {
  static const std::map<std::string, std::string> kGrids{{"NEAREST", "asymmetric"},
                                                         {"NEAREST_CENTRE", "half_pixel"},
                                                         {"DEFAULT", "asymmetric"},
                                                         {"UNALIGN_CORNERS", "half_pixel"},
                                                         {"STRICT_ALIGN_CORNERS", "align_corners"},
                                                         {"ALIGN_CORNERS", "align_corners"}};
  const int rank = to.var("x").rank();
  const Shape& shape = to.result().shape;
  if (count < 1 || count > rank || to.result().rank() != rank)
    fail("its sizes do not suit its input");
  if (!kGrids.contains(grid) ||
      (grid == "ALIGN_CORNERS" && std::count(shape.end() - count, shape.end(), 1) > 0))
    fail("the sampling mode {} is not supported here", grid);
  return to.add("Resize", {to.in("x"), "", "", sizes},
                {{"axes", axes_between(rank - count, rank)},
                 {"mode", std::string(grid.starts_with("NEAREST") ? "nearest" : "linear")},
                 {"nearest_mode", std::string(grid == "NEAREST" ? "floor" : "round_prefer_ceil")},
                 {"coordinate_transformation_mode", kGrids.at(grid)}});
}

}  // namespace

std::string lift_conv(Lifter& to) { return convolve(to, convolution_of(to)); }

std::string lift_conv_transpose(Lifter& to) {
  Attributes attributes = convolution_of(to);
  const size_t axes = spatial_axes(to);
  const auto of = [&](const char* key, size_t i) { return std::get<Shape>(attributes.at(key))[i]; };
  const bool same = to.text("pad_type", "valid") == "same";
  Shape pads = explicit_pads(to);
  Shape extra(axes);
  for (size_t i = 0; i < axes; ++i) {
    const int64_t size = to.var("x").shape[i + 2];
    const int64_t full =
        (size - 1) * of("strides", i) + (of("kernel_shape", i) - 1) * of("dilations", i) + 1;
    int64_t wanted = same ? size * of("strides", i) : full - pads[i] - pads[axes + i];
    if (to.has("output_shape") && size != kUnknownSize) wanted = to.list("output_shape").at(i + 2);
    if (same) pads[i] = std::max<int64_t>(0, full - wanted) / 2;
    pads[axes + i] = std::max<int64_t>(0, full - pads[i] - wanted);
    extra[i] = std::max<int64_t>(0, wanted + pads[i] - full);
  }
  attributes["pads"] = pads;
  attributes["output_padding"] = extra;
  return convolve(to, attributes);
}

std::string lift_pool(Lifter& to) {
  Attributes attributes = window_of(to, to.list("kernel_sizes"));
  attributes.erase("dilations");
  attributes["ceil_mode"] = to.integer("ceil_mode", 0);
  std::string x = to.in("x");
  if (to.op().type == "avg_pool" && to.integer("exclude_padding_from_average", 0) == 0) {
    attributes["count_include_pad"] = int64_t{1};
    // ONNX Runtime miscounts uneven padding, so that is added beforehand.
    const Shape pads = attributes.contains("pads") ? std::get<Shape>(attributes["pads"]) : Shape{};
    const auto backs = pads.begin() + std::ssize(pads) / 2;
    if (!std::equal(pads.begin(), backs, backs)) {
      x = to.add("Pad",
                 {x, to.integers(pads), "", to.integers(axes_between(2, to.var("x").rank()))});
      attributes.erase("pads");
    }
  }
  return to.add(to.onnx_op(), {x}, attributes);
}

std::string lift_upsample(Lifter& to) {
  const bool corners = to.integer("align_corners", 1) != 0;
  const std::string grid = to.op().type == "upsample_nearest_neighbor" ? "NEAREST"
                           : corners                                   ? "STRICT_ALIGN_CORNERS"
                           : to.integer("half_pixel_centers", 1) != 0  ? "UNALIGN_CORNERS"
                                                                       : "DEFAULT";
  const Shape& shape = to.result().shape;
  // The grid follows from the sizes, which a fractional factor is rounded down to.
  if (const Shape sizes{shape.at(shape.size() - 2), shape.back()}; unknown_sizes(sizes) == 0)
    return resample(to, grid, 2, to.integers(sizes));
  const Tensor factors = float_tensor(
      DType::Float32, {2}, {to.real("scale_factor_height", 1), to.real("scale_factor_width", 1)});
  const std::string sizes =
      to.add("Mul", {to.cast(to.sizes_of(to.var("x").name, -2, to.var("x").rank()), DType::Float32),
                     to.constant(to.prefix + "/factors", factors)});
  return resample(to, grid, 2, to.cast(sizes, DType::Int64));
}

std::string lift_resize(Lifter& to) {
  const bool linear =
      to.op().type == "resize_bilinear" ||
      (to.op().type == "resize" && to.text("interpolation_mode", "LINEAR") == "LINEAR");
  // By Apple's tests, `resize` takes the sample under each pixel's centre, unlike the older op.
  const char* nearest = to.op().type == "resize" ? "NEAREST_CENTRE" : "NEAREST";
  const std::string grid = linear ? to.text("sampling_mode", "DEFAULT") : nearest;
  if (to.op().type != "resize")
    return resample(
        to, grid, 2,
        to.integers({to.integer("target_size_height", 1), to.integer("target_size_width", 1)}));
  const int64_t count = to.integer("resized_dims");
  const std::string wanted = to.slice(to.in_int64("shape"), 0, -count, INT64_MAX);
  const std::string present = to.sizes_of(to.var("x").name, -count, to.var("x").rank());
  return resample(to, grid, count,
                  to.add("Where", {to.add("Equal", {wanted, to.index(0)}), present, wanted}));
}

}  // namespace snugfit::coreml
