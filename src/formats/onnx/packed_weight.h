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
  /// Some bits of each code, in a tensor of their own. Standard ops can take apart only codes that
  /// do not cross a byte, so 7 bits are stored as planes of 4, 2 and 1.
  struct Plane {
    std::string suffix;
    int bits;
    int lowest_bit;
    int codes_per_byte;
  };
  std::vector<Plane> planes() const;
  bool has_whole_byte_rows() const;
  /// MatMulNBits's block; 0 if that op cannot take this weight.
  int64_t kernel_block() const;
  bool has_nibble_zeros() const {
    return encoding_.scheme.asymmetric && encoding_.scheme.bits == 4;
  }

  /// Named by suffix.
  std::vector<Entry> entries() const;
  std::vector<Bytes> pack(const Encoded& encoded) const;
  /// Lazy. `parts` match `entries`.
  Tensor decode(const std::vector<NamedTensor>& parts) const;

 private:
  int64_t zero_bytes_per_row() const;
  Bytes unpack_codes(const std::vector<NamedTensor>& parts) const;
  Encoded unpack_tables(const std::vector<NamedTensor>& parts) const;

  Encoding encoding_;
};

bool is_kernel_block(int64_t size);

}  // namespace snugfit::onnx_format
