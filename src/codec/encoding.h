#pragma once

#include <functional>
#include <vector>

#include "base/tensor.h"
#include "codec/matrix.h"
#include "codec/scheme.h"

namespace snugfit {

/// How a format holds a scheme's scales or palettes. The fit keeps within it.
enum class TableForm : uint8_t {
  Plain,
  /// A negative scale turns the longer side of a symmetric grid toward the largest value.
  SignedScales,
  /// An asymmetric grid may lie anywhere, unless its group holds a zero, which it then keeps exact.
  FreeOffsets,
  /// A palette's entries are whole multiples of 1/127 of its largest magnitude.
  BytePalette,
  /// The steps of inputs 2j and 2j + 1 sum to at most 128 in magnitude, so that a kernel that adds
  /// pairs of products in 16 bits cannot saturate.
  BoundedPairs,
  /// The scale is BitNet b1.58's, mean |w|, and not the one of least error.
  MeanMagnitude,
};

/// A scheme fitted to one weight and to what one file format can say.
struct Encoding {
  Scheme scheme;  ///< its block or group divides the weight
  Layout layout;
  DType table_type = DType::Float32;    ///< in which scales and palettes are stored
  DType decoded_type = DType::Float32;  ///< to which the runtime rounds the decoded weight
  TableForm table_form = TableForm::Plain;
  bool is_rotated = false;  ///< whether the codes are of the rows in the basis of rotation.h

  bool operator==(const Encoding&) const = default;

  int levels() const { return scheme.is_ternary() ? 3 : 1 << scheme.bits; }
  /// The code of zero on a grid that is not asymmetric.
  int middle_code() const { return levels() / 2; }
  /// The scales form a table of `scale_rows` by `scale_columns`. A plain palette has none.
  int64_t scale_rows() const;
  int64_t scale_columns() const;
  int64_t scale_count() const { return scale_rows() * scale_columns(); }
  Shape scale_shape() const { return layout.table_shape(scale_rows(), scale_columns()); }
  int64_t palette_count() const;
};

/// Sums from which a relative L2 error follows.
struct ErrorSums {
  double squared_error = 0;
  double squared_signal = 0;

  ErrorSums& operator+=(const ErrorSums& other);
  double relative() const;
};

/// A weight as codes and tables, all in matrix order.
///   affine, ternary: weight = scale * (code - zero), plus the offset if there are offsets
///   palette:         weight = palette[code], times the row's scale if there are scales
struct Encoded {
  Encoding encoding;
  Bytes codes;  ///< one byte each, below `encoding.levels()`
  std::vector<float> scales;
  std::vector<uint8_t> zeros;  ///< one for each scale; all `middle_code()` unless asymmetric
  std::vector<float> palettes;
  std::vector<float> offsets;  ///< one for each scale, if the offsets are free

  /// The parts in the weight's own axis order. Lazy.
  Tensor code_tensor() const;
  Tensor scale_tensor() const;
  Tensor zero_tensor() const;
};

/// The scheme itself if its block or group divides the weight; else with the nearest that does,
/// or with a scale for each channel. `allowed` limits the block sizes to those of a format.
Scheme fit_groups(Scheme scheme, const Layout& layout,
                  const std::function<bool(int64_t)>& allowed = {});

}  // namespace snugfit
