#pragma once

#include <optional>

#include "codec/encoding.h"
#include "codec/weight_codes.h"

/// Between the codes that a file stores and those of an `Encoding`, with no new rounding.
namespace snugfit {

/// The scheme that describes the codes. None if their tables vary or their blocks are rotated along
/// other axes than ours can be, or if a zero point is no code.
std::optional<Scheme> scheme_of(const WeightCodes& stored, const Layout& layout);

/// Whether the encoding can take these codes and tables. It may have more bits or smaller groups,
/// and may round the tables to its own type.
bool can_transcode(const WeightCodes& stored, const Encoding& encoding);
/// As above, for a weight that may not remember any codes.
bool can_transcode(const Tensor& weight, const Encoding& encoding);
Encoded transcode(const WeightCodes& stored, const Encoding& encoding);

/// Lazy, and it remembers its codes. `tables` gives everything but the codes, which `codes` gives.
Tensor decode_on_demand(const Encoding& encoding, std::function<Encoded()> tables,
                        std::function<Bytes()> codes);

}  // namespace snugfit
