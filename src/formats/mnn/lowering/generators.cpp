#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// For the last two axes of the input: how far each place lies above the diagonal.
Value diagonal_offsets(const Site& site) {
  const Value rows = unsqueeze(range(0, site.size(0, -2)), {1});
  return range(0, site.size(0, -1)) - rows;
}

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

void lower_eye_like(const Site& site) {
  const Value ones = equals(diagonal_offsets(site), static_cast<double>(site.node.integer("k", 0)));
  const std::optional<DType> dtype = onnx_type(site.node.integer("dtype", 0));
  site.out((dtype ? is_float(*dtype) : site.in(0).is_float) ? as_float(ones) : ones);
}

void lower_trilu(const Site& site) {
  const Operand diagonal = site.has(1) ? Operand(squeeze(site.bound(1))) : Operand(0);
  const Binary keeps =
      site.node.integer("upper", 1) != 0 ? Binary::GreaterOrEqual : Binary::LessOrEqual;
  const Value kept = binary(keeps, diagonal_offsets(site), diagonal);
  site.out(select(kept, site.in(0), 0));
}

void lower_one_hot(const Site& site) {
  const int64_t rank = site.rank(0) + 1;
  int64_t axis = site.node.integer("axis", -1);
  if (axis < -rank || axis >= rank) fail("axis {} is out of range", axis);
  if (axis < 0) axis += rank;
  const Value depth = as_integer(squeeze(site.in(1)));
  const Value given = as_integer(site.in(0));
  const Value indices = unsqueeze(select(given < 0, given + depth, given), {axis});
  const Value is_hot = equals(indices, along(range(0, depth), axis, rank));
  const Value off = squeeze(slice(site.in(2), 0, 0, 1));
  site.out(select(is_hot, squeeze(slice(site.in(2), 0, 1, 2)), off));
}

}  // namespace snugfit::mnn
