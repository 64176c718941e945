#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// The ceiling of `span / step`, as doubles give it. A quotient of floats may round down to a whole
/// number, so the remainder is worked out too, from halves whose products are exact.
Value steps_to_cover(Value span, Value step) {
  const Value count = as_integer(unary(Unary::Ceil, span / step));
  const Value low_count = binary(Binary::BitAnd, count, 4095);
  const Value shifted = step * 4097;  // Veltkamp's splitting
  const Value high_step = shifted - (shifted - step);
  Value rest = span;
  for (const Value& part : {high_step, step - high_step})
    for (const Value& times : {count - low_count, low_count}) rest = rest - as_float(times) * part;
  return count + (rest * unary(Unary::Sign, step) > 0);
}

}  // namespace

void lower_constant_of_shape(const Site& site) {
  const Tensor value = site.node.get("value", float_tensor(DType::Float32, {1}, {0}));
  const DType dtype = is_float(value.dtype()) ? DType::Float32 : DType::Int32;
  const Value shape = site.in(0);
  site.out(fill(shape, site.builder.literal({dtype, {}, cast(value, dtype).bytes()})));
}

void lower_range(const Site& site) {
  const Value start = squeeze(site.in(0));
  const Value end = squeeze(site.in(1));
  const Value step = squeeze(site.in(2));
  if (!start.is_float) return site.out(range(start, end, step));
  // MNN works out a size anew when the integers that it depends on change, but not the floats.
  const Value count = steps_to_cover(end - start, step);
  site.out(as_float(range(0, count)) * step + start);
}

}  // namespace snugfit::mnn
