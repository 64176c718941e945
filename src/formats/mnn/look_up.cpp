#include "formats/mnn/look_up.h"

#include <numeric>

#include "base/error.h"
#include "formats/mnn/ops.h"

namespace snugfit::mnn {
namespace {

bool divides_a_byte(int bits) { return 8 % bits == 0; }

Value part_of(Builder& builder, size_t constant, const CodedForm& form, Part part,
              const Shape& shape, Type type) {
  Op op{.kind = op::kConst, .rows = Rows{constant, 0, form.rows}, .part = part};
  op.parameters.integers(blob_field::Dims, shape).integer(blob_field::Type, fmt::underlying(type));
  return builder.add(std::move(op), {}, {type != Type::UInt8}).front();
}

/// [rows, bytes in a row]
Value gather_bytes(Value rows, size_t constant, const CodedForm& form, bool shares_header) {
  Builder& builder = *rows.builder;
  const auto codes = [&](const Shape& shape) {
    return part_of(builder, constant, form, Part::Codes, shape, Type::UInt8);
  };
  if (!shares_header) return gather(codes({form.rows, form.row_bytes()}), rows, 0);
  const int64_t unit = std::gcd(form.header_bytes(), form.row_bytes());
  const int64_t skipped = form.header_bytes() / unit;
  const int64_t units = form.row_bytes() / unit;
  Shape within(units);
  std::iota(within.begin(), within.end(), skipped);
  const Value firsts = exactly(Reduction::Prod, unsqueeze(rows, {1}), static_cast<double>(units));
  const Value places = firsts + builder.integers(within);
  return reshape(gather(codes({skipped + form.rows * units, unit}), places, 0),
                 {-1, form.row_bytes()});
}

/// For codes that cross from one byte to the next.
Value unpacked(Value bytes, const CodedForm& form) {
  Builder& builder = *bytes.builder;
  Shape firsts;
  Shape seconds;
  Shape shifts;
  for (int64_t bit = 0; bit < form.columns() * form.bits(); bit += form.bits()) {
    firsts.push_back(bit / 8);
    seconds.push_back((bit + form.bits() - 1) / 8);
    shifts.push_back(16 - form.bits() - bit % 8);
  }
  const Value high = gather(bytes, builder.integers(firsts), 1) * 256;
  const Value pairs = high + gather(bytes, builder.integers(seconds), 1);
  return binary(Binary::BitAnd, binary(Binary::ShiftRight, pairs, builder.integers(shifts)),
                (1 << form.bits()) - 1);
}

}  // namespace

Shape look_up_levels_shape(int bits) {
  return divides_a_byte(bits) ? Shape{256, 8 / bits} : Shape{1 << bits, 1};
}

Bytes look_up_levels(const Encoded& encoded) {
  const int bits = encoded.encoding.scheme.bits;
  const std::vector<int8_t> levels = levels_of(encoded);
  const Shape shape = look_up_levels_shape(bits);
  std::vector<float> table;
  for (int64_t index = 0; index < shape[0]; ++index)
    for (int64_t code = shape[1]; code-- > 0;)
      table.push_back(levels[(index >> (code * bits)) % levels.size()]);
  return Bytes::owning(std::move(table));
}

Value look_up_rows(Value indices, size_t constant, const CodedForm& form, bool shares_header) {
  Builder& builder = *indices.builder;
  const Value rows = reshape(indices, Shape{-1});
  const Value bytes = gather_bytes(rows, constant, form, shares_header);
  Value levels;
  if (form.bits() == 8 && form.encoding.scheme.is_integer()) {
    levels = cast(bytes, Type::Float) - 128;
  } else {
    const Value words = cast(bytes, Type::Int32);
    const Value table = part_of(builder, constant, form, Part::Levels,
                                look_up_levels_shape(form.bits()), Type::Float);
    levels = gather(table, divides_a_byte(form.bits()) ? words : unpacked(words, form), 0);
    if (const int64_t count = form.row_bytes() * 8 / form.bits();
        divides_a_byte(form.bits()) && count > form.columns())
      levels = slice(reshape(levels, {-1, count}), 1, 0, form.columns());
  }
  const int64_t blocks = form.blocks() / form.rows;
  const Type scale_type = form.encoding.table_type == DType::Float16 ? Type::Half : Type::Float;
  const Value scales = gather(part_of(builder, constant, form, Part::Scales,
                                      {form.rows, blocks, form.has_offsets() ? 2 : 1}, scale_type),
                              rows, 0);
  Value values = reshape(levels, {-1, blocks, form.block_length()});
  values = values * (form.has_offsets() ? slice(scales, 2, 1, 2) : scales);
  if (form.has_offsets()) values = values + slice(scales, 2, 0, 1);
  return reshape_exactly(values, concat({shape_of(indices), builder.integers({form.columns()})}));
}

}  // namespace snugfit::mnn
