#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace snugfit {

/// Types narrower than a byte are one bit stream, least significant bit first.
enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex32,
  Complex64,
  Complex128,
  Float8E4M3,
  Float8E5M2,
  Float8E4M3Unsigned0,
  Float8E5M2Unsigned0,
  Float8E8M0,
  Float4,
  Int2,
  Int4,
  UInt1,
  UInt2,
  UInt3,
  UInt4,
  UInt6,
  String,
};

std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
int bits_of(DType dtype);
int64_t bytes_for(DType dtype, int64_t count);
/// Whether it is one of the four float types that we compute with.
bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_signed_integer(DType dtype);
/// Of a float type, as far as fp32 can say it.
float largest_finite(DType dtype);

inline std::string_view format_as(DType dtype) { return name_of(dtype); }

/// What one file format calls each type that it has.
template <typename Code>
class DTypeCodes {
 public:
  using Row = std::pair<DType, Code>;
  constexpr explicit DTypeCodes(std::span<const Row> rows) : rows_(rows) {}

  std::optional<Code> code(DType dtype) const {
    for (const Row& row : rows_)
      if (row.first == dtype) return row.second;
    return std::nullopt;
  }
  std::optional<DType> dtype(const Code& code) const {
    for (const Row& row : rows_)
      if (row.second == code) return row.first;
    return std::nullopt;
  }

 private:
  std::span<const Row> rows_;
};

}  // namespace snugfit
