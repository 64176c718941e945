#pragma once

#include <cstdint>
#include <span>

#include "base/bytes.h"

namespace snugfit {

constexpr int64_t packed_size(int64_t count, int bits) { return (count * bits + 7) / 8; }

/// Packs codes of 1 to 8 bits into one stream, least significant bit first. Each code is first
/// XORed with `flip`; flipping the top bit turns offset codes into two's complement.
Bytes pack_bits(const Bytes& codes, int bits, uint8_t flip = 0);
/// The inverse of `pack_bits`: one code to a byte.
Bytes unpack_bits(const Bytes& packed, int64_t count, int bits, uint8_t flip = 0);

/// As `pack_bits` and `unpack_bits`, for a stream that has the most significant bit first.
Bytes pack_bits_high_first(const Bytes& codes, int bits);
Bytes unpack_bits_high_first(const Bytes& packed, int64_t count, int bits);

}  // namespace snugfit
