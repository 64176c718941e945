#include "formats/onnx/packed_weight.h"

#include <algorithm>
#include <bit>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/error.h"
#include "base/strided.h"
#include "codec/transcode.h"
#include "codec/trits.h"

namespace snugfit::onnx_format {
namespace {

Bytes bits_from(const Bytes& codes, int lowest_bit, int bits) {
  const Buffer out(codes.size());
  const auto mask = static_cast<uint8_t>((1 << bits) - 1);
  std::ranges::transform(codes.span(), out.data(),
                         [=](uint8_t code) { return code >> lowest_bit & mask; });
  return out.share();
}

Bytes with_higher_bits(const Bytes& codes, const Bytes& higher, int lowest_bit) {
  const Buffer out(codes.size());
  std::ranges::transform(codes.span(), higher.span(), out.data(),
                         [=](uint8_t code, uint8_t bits) { return code | bits << lowest_bit; });
  return out.share();
}

/// Between unsigned codes with their zero at 128, and signed ones.
Bytes with_sign_flipped(const Bytes& codes) {
  return unpack_bits(codes, static_cast<int64_t>(codes.size()), 8, 128);
}

Bytes with_axes_reversed(const Bytes& codes, Shape sizes) {
  return permuted({DType::UInt8, std::move(sizes), codes}, {2, 1, 0}).bytes();
}

}  // namespace

bool is_kernel_block(int64_t size) {
  return size >= 16 && size <= 256 && std::has_single_bit(static_cast<uint64_t>(size));
}

std::vector<PackedWeight::Plane> PackedWeight::planes() const {
  if (encoding_.scheme.is_ternary()) return {{".q", 2, 0, 5}};
  std::vector<Plane> planes;
  for (int bits = 8, lowest = 0; bits > 0; bits /= 2) {
    if ((encoding_.scheme.bits & bits) == 0) continue;
    planes.push_back({lowest == 0 ? ".q" : fmt::format(".q{}", lowest), bits, lowest, 8 / bits});
    lowest += bits;
  }
  return planes;
}

bool PackedWeight::has_whole_byte_rows() const {
  return encoding_.layout.columns() % planes().back().codes_per_byte == 0;
}

bool PackedWeight::has_signed_codes() const {
  const Scheme& scheme = encoding_.scheme;
  return scheme.bits == 8 ? storage_.is_signed : !scheme.has_palettes() && !scheme.asymmetric;
}

int64_t PackedWeight::kernel_block() const {
  const Scheme& scheme = encoding_.scheme;
  if (!scheme.is_integer() || scheme.bits % 4 != 0 || encoding_.layout.taps() != 1) return 0;
  return scheme.grouping == Grouping::Block && is_kernel_block(scheme.group_size)
             ? scheme.group_size
             : 0;
}

int64_t PackedWeight::zero_bytes_per_row() const {
  return divide_up(encoding_.scale_columns(), has_nibble_zeros() ? 2 : 1);
}

std::vector<Entry> PackedWeight::entries() const {
  const Layout& layout = encoding_.layout;
  if (encoding_.scheme.is_float()) return {{".q", DType::Float16, layout.shape()}};
  const auto shape_of = [&](int per_byte) -> Shape {
    if (storage_.by_columns && layout.taps() > 1)
      return {layout.taps(), layout.inputs(), layout.rows()};
    if (storage_.by_columns) return {layout.inputs(), layout.rows()};
    if (const int64_t block = kernel_block(); block > 0 && layout.shape().size() == 2)
      return {layout.rows(), layout.columns() / block, block / per_byte};
    if (has_whole_byte_rows()) return {layout.rows(), layout.columns() / per_byte};
    return {divide_up(layout.count(), per_byte)};
  };
  std::vector<Entry> entries;
  for (const Plane& plane : planes())
    entries.push_back({plane.suffix, storage_.is_signed ? DType::Int8 : DType::UInt8,
                       shape_of(plane.codes_per_byte)});
  if (encoding_.scale_count() > 0)
    entries.push_back(
        {".s", encoding_.table_type, {encoding_.scale_rows(), encoding_.scale_columns()}});
  if (encoding_.scheme.asymmetric)
    entries.push_back({".z", DType::UInt8, {encoding_.scale_rows(), zero_bytes_per_row()}});
  if (encoding_.palette_count() > 0)
    entries.push_back(
        {".p", encoding_.table_type, {encoding_.palette_count() * encoding_.levels()}});
  return entries;
}

std::vector<Bytes> PackedWeight::pack(const Encoded& encoded) const {
  const auto table = [&](const std::vector<float>& values) {
    return float_tensor(encoding_.table_type, {std::ssize(values)}, values).bytes();
  };
  std::vector<Bytes> parts;
  for (const auto& [suffix, bits, lowest_bit, per_byte] : planes()) {
    if (encoding_.scheme.is_ternary())
      parts.push_back(pack_trits(encoded.codes.span(), TritForm::Code));
    else if (bits == 8)
      parts.push_back(pack_bytes(encoded.codes));
    else if (bits == encoding_.scheme.bits)
      parts.push_back(pack_bits(encoded.codes, bits));
    else
      parts.push_back(pack_bits(bits_from(encoded.codes, lowest_bit, bits), bits));
  }
  if (!encoded.scales.empty()) parts.push_back(table(encoded.scales));
  if (encoding_.scheme.asymmetric) {
    // Each row starts on a new byte.
    const int64_t columns = encoding_.scale_columns();
    const int64_t padded = round_up(columns, has_nibble_zeros() ? 2 : 1);
    std::vector<uint8_t> zeros;
    for (int64_t row = 0; row < encoding_.scale_rows(); ++row)
      for (int64_t i = 0; i < padded; ++i)
        zeros.push_back(encoded.zeros[row * columns + std::min(i, columns - 1)]);
    parts.push_back(pack_bits(Bytes::owning(std::move(zeros)), has_nibble_zeros() ? 4 : 8));
  }
  if (!encoded.palettes.empty()) parts.push_back(table(encoded.palettes));
  return parts;
}

Bytes PackedWeight::pack_bytes(Bytes codes) const {
  const Layout& layout = encoding_.layout;
  if (storage_.by_columns)
    codes = with_axes_reversed(codes, {layout.rows(), layout.inputs(), layout.taps()});
  return storage_.is_signed ? with_sign_flipped(codes) : codes;
}

Bytes PackedWeight::unpack_codes(const std::vector<NamedTensor>& parts) const {
  const int64_t count = encoding_.layout.count();
  Bytes all;
  for (size_t i = 0; const Plane& plane : planes()) {
    const Bytes stored = parts[i++].tensor.bytes();
    const Bytes codes = encoding_.scheme.is_ternary()
                            ? unpack_trits(stored.span(), count, TritForm::Code)
                            : unpack_bits(stored, count, plane.bits);
    all = plane.lowest_bit == 0 ? codes : with_higher_bits(all, codes, plane.lowest_bit);
  }
  const Layout& layout = encoding_.layout;
  if (storage_.by_columns)
    all = with_axes_reversed(all, {layout.taps(), layout.inputs(), layout.rows()});
  return storage_.is_signed ? with_sign_flipped(all) : all;
}

Encoded PackedWeight::unpack_tables(const std::vector<NamedTensor>& parts) const {
  Encoded encoded{.encoding = encoding_};
  encoded.zeros.assign(encoding_.scale_count(), encoding_.middle_code());
  for (const auto& [suffix, part] : parts) {
    if (suffix == ".s") encoded.scales = to_floats(part);
    if (suffix == ".p") encoded.palettes = to_floats(part);
    if (suffix != ".z") continue;
    const int per_byte = has_nibble_zeros() ? 2 : 1;
    const Bytes zeros = unpack_bits(part.bytes(), part.count() * per_byte, 8 / per_byte);
    const int64_t columns = encoding_.scale_columns();
    for (int64_t i = 0; i < encoding_.scale_count(); ++i)
      encoded.zeros[i] = zeros.data()[i / columns * zero_bytes_per_row() * per_byte + i % columns];
  }
  return encoded;
}

Tensor PackedWeight::decode(const std::vector<NamedTensor>& parts) const {
  if (encoding_.scheme.is_float()) return cast(parts.front().tensor, encoding_.decoded_type);
  return decode_on_demand(
      encoding_, [packed = *this, parts] { return packed.unpack_tables(parts); },
      [packed = *this, parts] { return packed.unpack_codes(parts); });
}

}  // namespace snugfit::onnx_format
