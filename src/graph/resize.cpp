#include "graph/resize.h"

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "graph/known_elements.h"

namespace snugfit {
namespace {

std::optional<float> scale_from_sizes(const NodeView& site, int64_t axis, size_t entry) {
  if (have_equal_size(site.type(0), site.output_type(), axis)) return 1.0F;
  const Elements sizes = known_elements(site.graph, site.index, site.node.input(Resize::kSizes));
  const int64_t from = site.known_size(0, axis);
  if (from <= 0 || entry >= sizes.size() || !sizes[entry]) return std::nullopt;
  return static_cast<float>(*sizes[entry]) / static_cast<float>(from);
}

std::optional<float> given_scale(const NodeView& site, int64_t axis, size_t entry,
                                 bool aligns_corners) {
  const Tensor* scales = site.constant(Resize::kScales);
  const float scale = scales != nullptr ? to_floats(*scales).at(entry) : NAN;
  // At a fractional size, ONNX's definition and ONNX Runtime put the corners in different places.
  // Open sizes follow ONNX Runtime, as PyTorch does.
  const float size = scale * static_cast<float>(std::max<int64_t>(site.known_size(0, axis), 0));
  if (aligns_corners && size != std::floor(size))
    fail("align_corners needs sizes, or constant scales that give whole sizes");
  return scales != nullptr ? std::optional(scale) : std::nullopt;
}

}  // namespace

Resize::Resize(const NodeView& site)
    : mode(site.choice("mode", {"nearest", "linear", "cubic"})),
      grid(site.choice("coordinate_transformation_mode",
                       {"half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric",
                        "pytorch_half_pixel", "tf_half_pixel_for_nn"})),
      rounding(site.choice("nearest_mode",
                           {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      has_sizes(site.has(kSizes) && site.known_size(kSizes, 0) != 0) {
  if (site.flag("antialias")) fail("antialiasing is not supported");
  site.choice("keep_aspect_ratio_policy", {"stretch"});
  const int64_t count = site.known_size(has_sizes ? kSizes : kScales, 0);
  rank = site.node.attributes.contains("axes") || count < 0 ? site.rank(0) : count;
  if (std::cmp_greater(rank, limits::kRank)) fail("it has too many scales or sizes");
  const Shape named = site.node.get("axes", axes_between(0, rank));
  for (size_t entry = 0; entry < named.size(); ++entry) {
    const int64_t axis = site.axis(named[entry]);
    const std::optional<float> scale =
        has_sizes ? scale_from_sizes(site, axis, entry)
                  : given_scale(site, axis, entry, grid == "align_corners");
    if (scale && !(*scale > 0 && *scale < limits::kWindow)) fail("its scales are out of range");
    if (scale != 1.0F) axes.push_back({axis, static_cast<int64_t>(entry), scale});
  }
}

int64_t resized_size(int64_t size, float scale) {
  const float scaled = static_cast<float>(size) * scale;
  return scaled >= 0 && scaled <= limits::kElements ? static_cast<int64_t>(scaled) : -1;
}

}  // namespace snugfit
