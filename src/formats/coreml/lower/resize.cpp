#include "graph/resize.h"

#include <algorithm>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {

// MIL's own ops take whole factors on the last two axes.
bool is_native_resize(const NodeView& site) {
  const Resize form(site);
  const bool repeats = form.has_centred_grid()
                           ? form.rounding.starts_with("round")
                           : form.grid == "asymmetric" && form.rounding == "floor";
  const bool has_grid =
      form.mode == "nearest"
          ? repeats
          : form.mode == "linear" && (form.has_centred_grid() || form.grid == "align_corners");
  return has_grid && form.rank >= 3 && site.holds_floats(0) &&
         std::ranges::all_of(form.axes, [&](const Resize::Axis& axis) {
           return axis.axis >= form.rank - 2 && axis.has_whole_scale();
         });
}

Var lower_resize(Lowerer& to) {
  const Resize form(to.view());
  const Var x = to.in(0);
  Shape factors(form.rank, 1);
  Shape shape = x.shape;
  for (const Resize::Axis& axis : form.axes) {
    factors[axis.axis] = std::lround(*axis.scale);
    if (shape.at(axis.axis) != kUnknownSize) shape[axis.axis] *= factors[axis.axis];
  }
  Parameters parameters{{"x", x},
                        {"scale_factor_height", int_scalar(factors[form.rank - 2])},
                        {"scale_factor_width", int_scalar(factors.back())}};
  if (form.mode == "nearest") return to.op("upsample_nearest_neighbor", parameters, x.dtype, shape);
  const bool corners = form.grid == "align_corners";
  parameters.insert(parameters.end(), {{"align_corners", bool_scalar(corners)},
                                       {"half_pixel_centers", bool_scalar(!corners)}});
  return to.op("upsample_bilinear", parameters, x.dtype, shape);
}

}  // namespace snugfit::coreml
