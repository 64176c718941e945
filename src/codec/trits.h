#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "codec/matrix.h"
#include "snugfit/export.h"

/// Five trits to a byte: the first is the least significant base-3 digit, and the digits 0, 1 and
/// 2 stand for -1, 0 and 1. The last byte is filled up with zeros (digit 1).
namespace snugfit {

enum class TritForm : uint8_t {
  Code,    ///< 0, 1, 2
  Signed,  ///< -1, 0, 1 as int8
};

constexpr int64_t packed_trit_bytes(int64_t count) { return (count + 4) / 5; }

/// Throws on a value that is not a trit.
SNUGFIT_EXPORT Bytes pack_trits(ByteSpan trits, TritForm form);
/// Throws if the size is wrong or a byte is 243 or more.
SNUGFIT_EXPORT Bytes unpack_trits(ByteSpan packed, int64_t count, TritForm form);
/// Throws as `unpack_trits` would.
void check_packed_trits(ByteSpan packed, int64_t count);

/// The one magnitude that every nonzero value has, if there is one.
std::optional<float> ternary_magnitude(const Matrix& matrix);

}  // namespace snugfit
