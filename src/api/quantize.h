#pragma once

#include <optional>
#include <string>

#include "base/tensor.h"
#include "snugfit/export.h"

/// The codecs on single arrays, with results that NumPy can use as they are.
namespace snugfit {

struct Quantized {
  std::string scheme;  ///< with the block that fits
  Tensor codes;        ///< in the weight's shape: signed steps as int8, or palette indices as uint8
  std::optional<Tensor> scales;    ///< fp32, of the weight's rank
  std::optional<Tensor> zeros;     ///< int8, of the scales' shape
  std::optional<Tensor> palettes;  ///< fp32, [groups, entries]
};

/// Rows are the first axis; a vector is one row.
SNUGFIT_EXPORT Quantized quantize(const Tensor& weight, const std::string& scheme, bool absmean);
/// As fp32. Lazy.
SNUGFIT_EXPORT Tensor dequantize(const Quantized& quantized);
/// Any numbers as int8. Throws on a fraction, which a cast would turn into a trit unnoticed.
SNUGFIT_EXPORT Bytes signed_trits(const Tensor& trits);

}  // namespace snugfit
