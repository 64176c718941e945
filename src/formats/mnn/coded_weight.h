#pragma once

#include <vector>

#include "base/mapped_file.h"
#include "codec/encoding.h"
#include "formats/mnn/net.h"
#include "model/model.h"

/// A quantized weight as MNN holds it: weight = levels[code] * scale + offset.
///   header   rank (2), [blocks, block length] as uint16 or uint32, count of levels, levels as int8
///   codes    one stream, most significant bit first
///   scales   for each block, a scale, or an offset and a scale
namespace snugfit::mnn {

/// How some rows of a weight are stored. It follows from sizes alone.
struct CodedForm {
  CodedForm(const Encoding& weight_encoding, int64_t row_count)
      : encoding(weight_encoding), rows(row_count) {}

  Encoding encoding;
  int64_t rows;

  int bits() const { return encoding.scheme.bits; }
  int64_t columns() const { return encoding.layout.columns(); }
  /// MNN's integer kernels need at least a scale for each row.
  int64_t blocks() const { return rows * encoding.scale_columns(); }
  int64_t block_length() const { return columns() / encoding.scale_columns(); }
  bool has_offsets() const { return encoding.scheme.asymmetric; }
  bool has_wide_dims() const { return std::max(blocks(), block_length()) > UINT16_MAX; }
  int64_t header_bytes() const { return 2 + (has_wide_dims() ? 8 : 4) + (1 << bits()); }
  /// A look-up needs each row to start on a byte.
  int64_t row_bytes() const { return divide_up(columns() * bits(), 8); }
  int64_t scale_bytes() const {
    return bytes_for(encoding.table_type, blocks() * (has_offsets() ? 2 : 1));
  }

  Bytes header(const Encoded& encoded) const;
  Bytes codes(const Encoded& encoded, int64_t first_row, bool aligns_rows) const;
  Bytes scales(const Encoded& encoded, int64_t first_row) const;
};

/// What each code stands for.
std::vector<int8_t> levels_of(const Encoded& encoded);

/// What a file holds of one quantized weight.
struct StoredCodes {
  Tensor codes;  ///< bytes
  Tensor scales;
  std::vector<float> levels;
  int64_t count = 0;
  int64_t row_length = 0;  ///< if each row starts on a byte
  bool has_offsets = false;
  float least_level = 0;  ///< the one that an offset belongs to
  float factor = 1;

  int bits() const;
  /// Throws unless the sizes agree.
  void check() const;
  /// With `inputs` in each of `rows`.
  Compression describe(int64_t rows, int64_t inputs) const;
  /// Lazy, and flat.
  Tensor decoded() const;
};

struct Header {
  int64_t count = 0;
  std::vector<float> levels;  ///< not of a sparse weight
  size_t size_bytes = 0;
};

Header read_header(const MappedFile& buffer, bool has_wide_dims, bool is_sparse);

}  // namespace snugfit::mnn
