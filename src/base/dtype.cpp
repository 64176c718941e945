#include "base/dtype.h"

#include <array>
#include <limits>

namespace snugfit {
namespace {

enum class Kind : uint8_t { Other, Signed, Unsigned, Float };

struct Traits {
  std::string_view name;
  int bits;
  Kind kind;
};

// In the order of DType.
constexpr auto kTraits = std::to_array<Traits>({
    {"bool", 8, Kind::Other},
    {"int8", 8, Kind::Signed},
    {"int16", 16, Kind::Signed},
    {"int32", 32, Kind::Signed},
    {"int64", 64, Kind::Signed},
    {"uint8", 8, Kind::Unsigned},
    {"uint16", 16, Kind::Unsigned},
    {"uint32", 32, Kind::Unsigned},
    {"uint64", 64, Kind::Unsigned},
    {"float16", 16, Kind::Float},
    {"bfloat16", 16, Kind::Float},
    {"float32", 32, Kind::Float},
    {"float64", 64, Kind::Float},
    {"complex32", 32, Kind::Other},
    {"complex64", 64, Kind::Other},
    {"complex128", 128, Kind::Other},
    {"float8_e4m3fn", 8, Kind::Other},
    {"float8_e5m2", 8, Kind::Other},
    {"float8_e4m3fnuz", 8, Kind::Other},
    {"float8_e5m2fnuz", 8, Kind::Other},
    {"float8_e8m0fnu", 8, Kind::Other},
    {"float4_e2m1fn", 4, Kind::Other},
    {"int2", 2, Kind::Signed},
    {"int4", 4, Kind::Signed},
    {"uint1", 1, Kind::Unsigned},
    {"uint2", 2, Kind::Unsigned},
    {"uint3", 3, Kind::Unsigned},
    {"uint4", 4, Kind::Unsigned},
    {"uint6", 6, Kind::Unsigned},
    {"string", 0, Kind::Other},
});
static_assert(kTraits.size() == static_cast<size_t>(DType::String) + 1);

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

std::string_view name_of(DType dtype) { return traits(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i)
    if (kTraits[i].name == name) return static_cast<DType>(i);
  return std::nullopt;
}

int bits_of(DType dtype) { return traits(dtype).bits; }
int64_t bytes_for(DType dtype, int64_t count) { return (count * bits_of(dtype) + 7) / 8; }
bool is_float(DType dtype) { return traits(dtype).kind == Kind::Float; }
bool is_signed_integer(DType dtype) { return traits(dtype).kind == Kind::Signed; }
bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || traits(dtype).kind == Kind::Unsigned;
}

float largest_finite(DType dtype) {
  if (dtype == DType::Float16) return 65504.0F;
  if (dtype == DType::BFloat16) return 0x1.FEp127F;
  return std::numeric_limits<float>::max();
}

}  // namespace snugfit
