#pragma once

#include <string>
#include <vector>

#include "model/checkpoint.h"

namespace snugfit::onnx_format {

/// How a weight's codes of 8 bits differ from unsigned ones in matrix order.
struct Storage {
  bool is_signed = false;
  bool by_columns = false;  ///< as [inputs, outputs], or as [taps, inputs, outputs]
};

/// How a compressed weight is stored among a graph's constants: in the layout of the kernel that
/// reads it, and else in matrix order. docs/formats.md specifies it.
class PackedWeight {
 public:
  explicit PackedWeight(Encoding encoding, Storage storage = {})
      : encoding_(std::move(encoding)), storage_(storage) {}

  const Encoding& encoding() const { return encoding_; }
  const Storage& storage() const { return storage_; }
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
  /// Whether the codes are steps on a grid, and one look-up at most gives a byte for each.
  bool has_byte_codes() const { return !encoding_.scheme.has_palettes() && planes().size() == 1; }
  /// Whether the codes, once they are bytes, have had their zero subtracted.
  bool has_signed_codes() const;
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
  Bytes pack_bytes(Bytes codes) const;
  Bytes unpack_codes(const std::vector<NamedTensor>& parts) const;
  Encoded unpack_tables(const std::vector<NamedTensor>& parts) const;

  Encoding encoding_;
  Storage storage_;
};

bool is_kernel_block(int64_t size);

}  // namespace snugfit::onnx_format
