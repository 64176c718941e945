#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.h"

namespace snugfit::onnx_format {

/// How a compressed weight is stored among a graph's constants: in matrix order, and in the layout
/// that MatMulNBits reads wherever that op could take it. docs/formats.md specifies it.
class PackedWeight {
 public:
  explicit PackedWeight(Encoding encoding) : encoding_(std::move(encoding)) {}

  const Encoding& encoding() const { return encoding_; }
  /// Codes are widened to 1, 2, 4 or 8 bits; trits go five to a byte.
  int codes_per_byte() const;
  int stored_bits() const { return 8 / codes_per_byte(); }
  /// What is added to each code and zero, to put the middle where MatMulNBits has it.
  int code_shift() const;
  bool has_whole_byte_rows() const { return encoding_.layout.columns() % codes_per_byte() == 0; }
  /// MatMulNBits's block; 0 if that op cannot take this weight.
  int64_t kernel_block() const;
  bool has_nibble_zeros() const { return encoding_.scheme.asymmetric && stored_bits() == 4; }

  /// Named by suffix.
  std::vector<Entry> entries() const;
  std::vector<Bytes> pack(const Encoded& encoded) const;
  /// Lazy. `parts` match `entries`.
  Tensor decode(std::vector<NamedTensor> parts) const;

 private:
  int64_t zero_bytes_per_row() const;
  Encoded unpack(const std::vector<NamedTensor>& parts) const;

  Encoding encoding_;
};

bool is_kernel_block(int64_t size);

}  // namespace snugfit::onnx_format
