#pragma once

#include <string>

#include "formats/onnx/packed_weight.h"
#include "graph/editing.h"

namespace snugfit::onnx_format {

/// Adds the ops that make the matrix of codec/rotation.h from its signs, which take less room.
std::string add_rotation_matrix(GraphBuilder& builder);

/// Adds the standard ops that take one stored weight apart. Each method returns the name of its
/// result. What depends on constants alone is computed once, when the runtime loads the model.
///
/// The runtime keeps every intermediate result until it has computed all of them, so codes are
/// rearranged while they are still bytes, and become floats last.
class WeightDecoder {
 public:
  WeightDecoder(std::string name, const PackedWeight& packed, GraphBuilder& builder)
      : name_(std::move(name)), packed_(packed), encoding_(packed.encoding()), builder_(builder) {}

  const PackedWeight& packed() const { return packed_; }
  std::string part(const char* suffix) const { return name_ + suffix; }

  /// The whole weight as floats. If there is a `gate`, the work waits for that value, which is [1].
  std::string expand(const std::string& gate);
  /// The whole weight as floats, made anew on each run and freed after its use. The weight must
  /// have byte codes, and the opset must be 13 or later.
  std::string dequantize();
  /// Only the rows that are looked up, as floats. Rows must take whole bytes.
  std::string look_up(const std::string& indices);

  /// The byte codes as [inputs, outputs], or as [taps, inputs, outputs] if `with_taps`. A `gate` is
  /// as for `expand`.
  std::string columns(bool with_taps, const std::string& gate = {});
  /// The scales, as [rows, blocks].
  std::string scales(DType dtype);
  /// One for each scale, in a vector of the type of the byte codes.
  std::string zero_points();

 private:
  /// Gives codes, or a table of [rows, blocks], the axes in which they are combined.
  using Arrange = std::function<std::string(const std::string& value, bool is_table)>;

  std::string reshape(const std::string& value, const Shape& shape);
  std::string after(const std::string& gate, const std::string& bytes);
  std::string first_of(const std::string& value, int64_t count, int64_t axis);
  std::string unpack(const std::string& bytes, int per_byte, int lowest_bit, int zero);
  std::string plane_codes(const PackedWeight::Plane& plane, const std::string& bytes);
  std::string stored_zeros();
  std::string palette_starts();
  std::string decode(const std::function<std::string(const std::string&)>& select,
                     const Arrange& arrange);
  std::string to_decoded_type(const std::string& floats);

  std::string name_;
  const PackedWeight& packed_;
  const Encoding& encoding_;
  GraphBuilder& builder_;
};

}  // namespace snugfit::onnx_format
