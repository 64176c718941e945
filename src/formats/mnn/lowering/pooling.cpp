#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {

bool is_native_pool(const NodeView& site) {
  Window window(site.node);
  window.resolve_same_padding(site.sizes(0));
  if (!site.holds_floats(0) || site.wants(1) || site.flag("ceil_mode") || window.axes() > 2 ||
      window.pads_same || window.before != window.after)
    return false;
  for (size_t axis = 0; axis < window.axes(); ++axis)
    if (window.dilations[axis] != 1 || window.before[axis] >= window.kernel[axis]) return false;
  return true;
}

void lower_pool(const Site& site) {
  constexpr uint8_t kWithPadding = 1;
  constexpr uint8_t kWithoutPadding = 2;
  Window window(site.node);
  window.resolve_same_padding(site.sizes(0));
  const Window plane = plane_of(window);
  Table parameters;
  const auto pair = [&](int x_slot, const Shape& values) {
    parameters.integer(x_slot, values[1]).integer(x_slot + 1, values[0]);
  };
  pair(pool_field::PadX, plane.before);
  pair(pool_field::KernelX, plane.kernel);
  pair(pool_field::StrideX, plane.strides);
  parameters.flag(pool_field::IsAverage, site.node.is("AveragePool"))
      .flag(pool_field::RoundsUp, false)
      .byte(pool_field::CountType, site.flag("count_include_pad") ? kWithPadding : kWithoutPadding);
  const Packed x = site.packed_as(0, form_for(window), site.known_size(0, 1));
  site.out(x.with(site.builder.add(op::kPooling, {x.value}, true, std::move(parameters))));
}

void lower_global_pool(const Site& site) {
  const bool is_average = site.node.is("GlobalAveragePool");
  if (const Packed* x = site.packed(0);
      x != nullptr && x->form != Packed::Form::Rows && is_average) {
    const Table parameters =
        Table().flag(pool_field::IsGlobal, true).flag(pool_field::IsAverage, true);
    return site.out(x->with(site.builder.add(op::kPooling, {x->value}, true, parameters)));
  }
  if (site.rank(0) < 3) fail("its input has no spatial axis");

  site.out(reduce(is_average ? Reduction::Mean : Reduction::Max, site.in(0),
                  axes_between(2, site.rank(0)), true));
}

}  // namespace snugfit::mnn
