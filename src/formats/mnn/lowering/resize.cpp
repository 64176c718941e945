#include "graph/resize.h"

#include <algorithm>
#include <cmath>

#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {

bool is_native_resize(const NodeView& site) {
  const Resize form(site);
  const auto suits = [&](const Resize::Axis& axis) {
    if (axis.axis < 2) return false;
    if (form.mode == "linear") return form.has_sizes || axis.has_whole_scale();
    // MNN multiplies by the inverse of the scale, which is exact only for powers of two.
    return !form.has_sizes && axis.has_whole_scale() &&
           std::exp2(std::round(std::log2(*axis.scale))) == axis.scale;
  };
  const bool has_grid =
      form.mode == "linear"
          ? form.grid == "half_pixel" || form.grid == "align_corners"
          : form.mode == "nearest" && form.grid == "asymmetric" && form.rounding == "floor";
  return has_grid && form.rank == 4 && site.holds_floats(0) &&
         site.node.get("axes", axes_between(0, 4)) == axes_between(0, 4) &&
         std::ranges::all_of(form.axes, suits);
}

void lower_resize(const Site& site) {
  constexpr uint8_t kAlignCorners = 1;
  constexpr uint8_t kHalfPixel = 2;
  constexpr uint8_t kAsymmetric = 4;
  const Resize form(site);
  Table parameters;
  parameters.integer(interp_field::Mode, form.mode == "linear" ? 2 : 1)
      .byte(interp_field::Transform, form.grid == "align_corners" ? kAlignCorners
                                     : form.grid == "half_pixel"  ? kHalfPixel
                                                                  : kAsymmetric);
  Shape factors(4, 1);
  for (const Resize::Axis& axis : form.axes)
    factors[axis.axis] = std::lround(axis.scale.value_or(1));
  const Packed x = site.packed_as(0, Packed::Form::Image, site.known_size(0, 1));
  const Value sizes =
      form.has_sizes ? site.in(Resize::kSizes) : shape_of(x.value) * site.builder.integers(factors);
  site.out(x.with(site.builder.add(op::kInterp, {x.value, sizes}, true, std::move(parameters))));
}

}  // namespace snugfit::mnn
