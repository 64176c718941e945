#include "base/cast.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/bit_packing.h"
#include "base/derivation.h"
#include "base/error.h"
#include "base/floats.h"
#include "base/parallel.h"

namespace snugfit {
namespace {

/// Calls `visit` with a value of the C++ type that stands for `dtype`.
template <typename Visit>
void visit_native(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: return visit(uint8_t{});
    case DType::UInt16: return visit(uint16_t{});
    case DType::UInt32: return visit(uint32_t{});
    case DType::UInt64: return visit(uint64_t{});
    case DType::Int8: return visit(int8_t{});
    case DType::Int16: return visit(int16_t{});
    case DType::Int32: return visit(int32_t{});
    case DType::Int64: return visit(int64_t{});
    case DType::Float32: return visit(float{});
    case DType::Float64: return visit(double{});
    default: fail("{} values cannot be converted", dtype);
  }
}

template <typename To, typename From>
bool fits(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_integral_v<To> && std::is_integral_v<From>)
    return std::in_range<To>(value);
  else if constexpr (std::is_integral_v<To>)
    return value >= static_cast<From>(Limits::min()) && value < std::ldexp(From{1}, Limits::digits);
  else if constexpr (sizeof(To) < sizeof(From) && std::is_floating_point_v<From>)
    return !std::isfinite(value) || std::abs(value) <= Limits::max();
  else
    return true;
}

Bytes cast_native(const Tensor& tensor, DType dtype) {
  const Bytes source = tensor.bytes();
  const Buffer out(bytes_for(dtype, tensor.count()));
  visit_native(tensor.dtype(), [&]<typename From>(From) {
    visit_native(dtype, [&]<typename To>(To) {
      const std::span<To> values = out.as<To>();
      for (size_t i = 0; i < values.size(); ++i) {
        const auto value = load_unaligned<From>(source.data() + i * sizeof(From));
        if (dtype != DType::Bool && !fits<To>(value))
          fail("the value {} does not fit {}", static_cast<double>(value), dtype);
        values[i] = dtype == DType::Bool ? static_cast<To>(value != 0) : static_cast<To>(value);
      }
    });
  });
  return out.share();
}

void require_fit(std::span<const float> values, DType dtype) {
  if (peak_of(values) <= largest_finite(dtype)) return;
  for (const float value : values)
    if (std::isfinite(value) && !std::isfinite(rounded_to(dtype, value)))
      fail("the value {} does not fit {}", value, dtype);
}

Bytes cast_floats(const Tensor& tensor, DType dtype) {
  const FloatReader source(tensor);
  const Buffer out(bytes_for(dtype, tensor.count()));
  parallel_ranges(tensor.count(), kElementsPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch;
    for (int64_t at = begin; at < end; at += kFloatsPerRun) {
      const auto values = source.read(at, std::min(kFloatsPerRun, end - at), scratch);
      if (bits_of(dtype) < 32) require_fit(values, dtype);
      narrow(values, dtype, out.data() + bytes_for(dtype, at));
    }
  });
  return out.share();
}

Bytes widen_to_bytes(const Tensor& tensor) {
  const int bits = bits_of(tensor.dtype());
  if (!is_signed_integer(tensor.dtype())) return unpack_bits(tensor.bytes(), tensor.count(), bits);
  const int half = 1 << (bits - 1);
  const Bytes codes = unpack_bits(tensor.bytes(), tensor.count(), bits, half);
  const Buffer out(codes.size());
  std::ranges::transform(codes.span(), out.data(), [half](uint8_t code) { return code - half; });
  return out.share();
}

template <typename T>
std::vector<T> to_vector(const Tensor& tensor) {
  std::vector<T> values(tensor.count());
  const Bytes bytes = tensor.bytes();
  std::ranges::copy(bytes.span(), reinterpret_cast<uint8_t*>(values.data()));
  return values;
}

}  // namespace

bool is_numeric(DType dtype) {
  return is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
}

Tensor unwidened(const Tensor& tensor) {
  const auto* step = tensor.dtype() == DType::Float32 ? tensor.source_as<Derivation>() : nullptr;
  const bool widens = step != nullptr && step->is_cast() && bits_of(step->from.dtype()) == 16;
  return widens ? step->from.reshaped(tensor.shape()) : tensor;
}

Tensor cast(const Tensor& tensor, DType dtype) {
  const DType from = tensor.dtype();
  if (from == dtype) return tensor;
  if (!is_numeric(from) || !is_numeric(dtype)) fail("{} values cannot become {}", from, dtype);
  if (bits_of(from) < 8) {
    const DType byte_type = is_signed_integer(from) ? DType::Int8 : DType::UInt8;
    const auto widened = [tensor] { return widen_to_bytes(tensor); };
    return cast(Tensor::deferred(byte_type, tensor.shape(), widened), dtype);
  }
  const auto is_half = [](DType type) { return is_float(type) && bits_of(type) == 16; };
  if (!is_half(from) && !is_half(dtype))
    return Tensor::deferred(dtype, tensor.shape(), [=] { return cast_native(tensor, dtype); });
  if (const Tensor narrow = unwidened(tensor); narrow.dtype() != from) return cast(narrow, dtype);
  if (is_float(from) && is_float(dtype) && from != DType::Float64)
    return Tensor::deferred(dtype, tensor.shape(),
                            Derivation{tensor, [=] { return cast_floats(tensor, dtype); }});
  return cast(cast(tensor, DType::Float32), dtype);
}

Tensor float_tensor(DType dtype, Shape shape, std::vector<float> values) {
  return cast(Tensor::of(DType::Float32, std::move(shape), std::move(values)), dtype);
}

std::vector<float> to_floats(const Tensor& tensor) {
  return to_vector<float>(cast(tensor, DType::Float32));
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  return to_vector<int64_t>(cast(tensor, DType::Int64));
}

std::span<const float> FloatReader::read(int64_t first, int64_t count,
                                         std::vector<float>& scratch) const {
  const uint8_t* start = address(first);
  if (dtype_ == DType::Float32 && reinterpret_cast<uintptr_t>(start) % alignof(float) == 0)
    return {reinterpret_cast<const float*>(start), static_cast<size_t>(count)};
  scratch.resize(count);
  widen(dtype_, start, scratch);
  return scratch;
}

float FloatReader::at(int64_t index) const {
  float value = 0;
  widen(dtype_, address(index), {&value, 1});
  return value;
}

}  // namespace snugfit
