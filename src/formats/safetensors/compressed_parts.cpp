#include "formats/safetensors/compressed_parts.h"

#include <algorithm>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "codec/codec.h"
#include "codec/trits.h"

namespace snugfit::safetensors {
namespace {

/// Affine codes are stored in two's complement, palette indices as they are.
uint8_t sign_flip(const Encoding& encoding) {
  return encoding.scheme.is_integer() ? encoding.middle_code() : 0;
}

Entry code_entry(const Encoding& encoding) {
  const Scheme& scheme = encoding.scheme;
  const int64_t count = encoding.layout.count();
  if (scheme.is_ternary()) return {".q", DType::UInt8, {packed_trit_bytes(count)}};
  if (scheme.bits < 8) return {".q", DType::UInt8, {packed_size(count, scheme.bits)}};
  return {".q", scheme.is_integer() ? DType::Int8 : DType::UInt8, encoding.layout.shape()};
}

Encoded unpack_parts(const Encoding& encoding, const std::vector<NamedTensor>& parts) {
  const int64_t count = encoding.layout.count();
  Encoded encoded{.encoding = encoding};
  encoded.zeros.assign(encoding.scale_count(), encoding.middle_code());
  for (const auto& [suffix, part] : parts) {
    if (suffix == ".s") {
      encoded.scales = to_floats(part);
    } else if (suffix == ".p") {
      encoded.palettes = to_floats(part);
    } else if (suffix == ".z") {
      std::ranges::transform(part.bytes().span(), encoded.zeros, encoded.zeros.begin(),
                             std::plus());
    } else if (encoding.scheme.is_ternary()) {
      encoded.codes = unpack_trits(part.bytes().span(), count, TritForm::Code);
    } else {
      encoded.codes = unpack_bits(part.bytes(), count, encoding.scheme.bits, sign_flip(encoding));
    }
  }
  return encoded;
}

}  // namespace

std::vector<Entry> part_entries(const Encoding& encoding) {
  std::vector<Entry> entries{code_entry(encoding)};
  if (encoding.scale_count() > 0)
    entries.push_back({".s", encoding.table_type, encoding.scale_shape()});
  if (encoding.scheme.asymmetric) entries.push_back({".z", DType::Int8, encoding.scale_shape()});
  if (encoding.palette_count() > 0)
    entries.push_back({".p", encoding.table_type, {encoding.palette_count(), encoding.levels()}});
  return entries;
}

std::vector<Bytes> pack_parts(const Encoded& encoded) {
  const Encoding& encoding = encoded.encoding;
  std::vector<Bytes> parts{
      encoding.scheme.is_ternary()
          ? pack_trits(encoded.codes.span(), TritForm::Code)
          : pack_bits(encoded.codes, encoding.scheme.bits, sign_flip(encoding))};
  if (!encoded.scales.empty()) parts.push_back(encoded.scale_tensor().bytes());
  if (encoding.scheme.asymmetric) {
    std::vector<uint8_t> zeros = encoded.zeros;
    for (uint8_t& zero : zeros) zero -= encoding.middle_code();
    parts.push_back(Bytes::owning(std::move(zeros)));
  }
  if (!encoded.palettes.empty())
    parts.push_back(
        float_tensor(encoding.table_type, {std::ssize(encoded.palettes)}, encoded.palettes)
            .bytes());
  return parts;
}

Tensor decode_parts(const Encoding& encoding, std::vector<NamedTensor> parts) {
  return Tensor::deferred(encoding.decoded_type, encoding.layout.shape(),
                          [encoding, parts = std::move(parts)] {
                            return decode(unpack_parts(encoding, parts)).bytes();
                          });
}

}  // namespace snugfit::safetensors
