#include "formats/coreml/compressed_form.h"

#include "base/bit_packing.h"
#include "base/cast.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

FormOperand parameter(std::string key, DType dtype, const Shape& shape, const Shape& values) {
  const Tensor tensor = cast(Tensor::of(DType::Int64, shape, values), dtype);
  return {std::move(key), dtype, shape, [tensor](const Encoded&) { return tensor.bytes(); }, true};
}

Bytes signed_codes(const Encoded& encoded) {
  return pack_bits(encoded.code_tensor().bytes(), encoded.encoding.scheme.bits,
                   encoded.encoding.middle_code());
}

Bytes signed_zeros(const Encoded& encoded) {
  return pack_bits(encoded.zero_tensor().bytes(), encoded.encoding.scheme.bits,
                   encoded.encoding.middle_code());
}

Bytes indices(const Encoded& encoded) {
  return pack_bits(encoded.code_tensor().bytes(), encoded.encoding.scheme.bits);
}
Bytes scales(const Encoded& encoded) { return encoded.scale_tensor().bytes(); }

Bytes table_bytes(const Encoded& encoded, std::vector<float> entries) {
  const Shape shape{std::ssize(entries)};
  return float_tensor(encoded.encoding.table_type, shape, std::move(entries)).bytes();
}

Bytes palettes(const Encoded& encoded) { return table_bytes(encoded, encoded.palettes); }

/// One palette for each scale, multiplied by it.
Bytes scaled_palettes(const Encoded& encoded) {
  const bool ternary = encoded.encoding.scheme.is_ternary();
  const std::vector<float> unscaled = ternary ? std::vector<float>{-1, 0, 1, 1} : encoded.palettes;
  const size_t size = size_t{1} << encoded.encoding.scheme.bits;
  const size_t scales_per_palette = encoded.scales.size() / (unscaled.size() / size);
  std::vector<float> entries;
  for (size_t row = 0; row < encoded.scales.size(); ++row)
    for (size_t i = 0; i < size; ++i)
      entries.push_back(unscaled[row / scales_per_palette * size + i] * encoded.scales[row]);
  return table_bytes(encoded, std::move(entries));
}

FormOp affine_op(const Encoding& encoding, int version) {
  const Layout& layout = encoding.layout;
  if (version < kIos18) {
    const Shape table =
        encoding.scheme.grouping == Grouping::Tensor ? Shape{} : Shape{layout.rows()};
    return {"constexpr_affine_dequantize",
            {{"quantized_data", DType::Int8, layout.shape(), signed_codes},
             {"zero_point", DType::Int8, table, signed_zeros},
             {"scale", encoding.table_type, table, scales},
             parameter("axis", DType::Int32, {}, {layout.out_axis()})}};
  }
  const DType codes = encoding.scheme.bits == 8 ? DType::Int8 : DType::Int4;
  FormOp op{"constexpr_blockwise_shift_scale",
            {{"data", codes, layout.shape(), signed_codes},
             {"scale", encoding.table_type, encoding.scale_shape(), scales}}};
  if (encoding.scheme.asymmetric)
    op.operands.push_back({"offset", codes, encoding.scale_shape(), signed_zeros});
  return op;
}

FormOp palette_op(const Encoding& encoding, bool multiply_out, int version) {
  const Shape& shape = encoding.layout.shape();
  const int bits = encoding.scheme.bits;
  const auto table = multiply_out ? scaled_palettes : palettes;
  if (version < kIos18)
    return {"constexpr_lut_to_dense",
            {{"indices", DType::UInt8, {packed_size(encoding.layout.count(), bits)}, indices},
             {"lut", encoding.table_type, {1 << bits}, table},
             parameter("shape", DType::UInt32, {std::ssize(shape)}, shape)}};
  Shape tables = encoding.layout.table_shape(
      multiply_out ? encoding.scale_rows() : encoding.palette_count(), 1);
  tables.insert(tables.end(), {1 << bits, 1});
  return {"constexpr_lut_to_dense",
          {{"indices", index_type(bits).value_or(DType::UInt8), shape, indices},
           {"lut", encoding.table_type, tables, table}}};
}

}  // namespace

const Capabilities& declared_capabilities() {
  const auto form = [](int version, StoredForm stored) {
    stored.least_os = {version, minimum_os(version)};
    return stored;
  };
  using enum Grouping;
  static const Capabilities declared{
      .forms = {form(kIos15, {Codes::None, {32}}), form(kIos16, {Codes::None, {16}}),
                form(kIos16, {Codes::Integers, {8}, {Tensor, Channel}}),
                form(kIos18, {Codes::Integers, {4, 8}}),
                form(kIos16, {Codes::Indices, {1, 2, 4, 6, 8}, {Tensor}, /*is_basic=*/true}),
                form(kIos18, {Codes::Indices, {1, 2, 3, 4, 6, 8}, {Tensor, Channels}}),
                form(kIos26, {Codes::Indices, {1, 2, 3, 4, 6, 8}, {Block}}),
                form(kIos16, {Codes::Trits, {}, {Tensor}}),
                form(kIos18, {Codes::Trits, {}, {Channel}})},
      .name = "Core ML",
      .schemes =
          "float16, int4, int8, lut1, lut2, lut3, lut4, lut6, lut8, ternary and ternary-channel",
      .schemes_of_old_os =
          "from iOS 16 on there are int8, lut1, lut2, lut4, lut6, lut8 and ternary"};
  return declared;
}

std::vector<FormOp> compressed_form(const Encoding& encoding, int version) {
  if (encoding.scheme.is_integer()) return {affine_op(encoding, version)};
  // Scaling a palette's expansion is safe from iOS 26 on. Before it, each channel gets its own
  // table.
  if (encoding.scheme.has_palettes() && encoding.scale_count() > 0 && version >= kIos26)
    return {palette_op(encoding, false, version),
            {"constexpr_blockwise_shift_scale",
             {{"scale", encoding.table_type, encoding.scale_shape(), scales}}}};
  return {palette_op(encoding, encoding.scale_count() > 0, version)};
}

}  // namespace snugfit::coreml
