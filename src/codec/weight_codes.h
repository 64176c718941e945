#pragma once

#include <functional>
#include <optional>

#include "base/tensor.h"
#include "codec/scheme.h"

/// A weight that was decoded from a file remembers its codes, also after it is cast, permuted,
/// reshaped or scaled. Another format can then store the same codes.
namespace snugfit {

/// weight = scale * (code - zero), or scale * palette[code]. A table has the rank of the codes, and
/// each of its sizes divides theirs. Every tensor is lazy.
struct WeightCodes {
  Method method = Method::Affine;  ///< Float is a weight stored as fp16, which has no tables
  int bits = 8;
  Tensor codes;            ///< uint8, from 0 on
  Tensor scales;           ///< a table of fp32
  Tensor zeros;            ///< a table of fp32, in the shape of `scales`
  Tensor palettes;         ///< fp32, [palettes, 2^bits]
  Tensor palette_numbers;  ///< a table of fp32
  /// If the codes are of rotated blocks, the distance between neighbours within a block. It is 0
  /// for plain codes, and negative once the blocks were cut apart or scaled unevenly.
  int64_t rotated_stride = 0;

  bool is_rotated() const { return rotated_stride != 0; }
  bool is_rotated_along(int axis) const;

  double information_bits() const { return Scheme{method, bits}.information_bits(); }
};

/// The same values, of which `codes_of` gives what `describe` returns.
Tensor with_codes(const Tensor& values, std::function<std::optional<WeightCodes>()> describe);
/// None unless the tensor was decoded from codes of up to 8 bits. It reads no data.
std::optional<WeightCodes> codes_of(const Tensor& tensor);

/// As `shift_and_scale` and `look_up` decode them.
std::optional<WeightCodes> scaled_codes(const Tensor& data, const Tensor& scale,
                                        const std::optional<Tensor>& offset);
WeightCodes palette_codes(const Tensor& indices, int bits, const Tensor& palettes);
/// Of a weight that is stored as fp16 and computed with in a wider type.
WeightCodes float16_codes(const Tensor& values);

/// The table with more entries for the same data. Each size of `finer` is a multiple of its own.
Tensor refined(const Tensor& table, const Shape& finer);

}  // namespace snugfit
