#pragma once

#include <array>
#include <string_view>

#include "base/dtype.h"

namespace snugfit::torch {

/// Types without a storage class of their own are saved as untyped bytes and a `torch.<dtype>`.
/// Where a type has two rows, the first is the one to write.
inline constexpr auto kStorageRows = std::to_array<std::pair<DType, std::string_view>>({
    {DType::Float64, "DoubleStorage"},
    {DType::Float32, "FloatStorage"},
    {DType::Float16, "HalfStorage"},
    {DType::BFloat16, "BFloat16Storage"},
    {DType::Int64, "LongStorage"},
    {DType::Int32, "IntStorage"},
    {DType::Int16, "ShortStorage"},
    {DType::Int8, "CharStorage"},
    {DType::UInt8, "ByteStorage"},
    {DType::Bool, "BoolStorage"},
    {DType::Complex64, "ComplexFloatStorage"},
    {DType::Complex128, "ComplexDoubleStorage"},
    {DType::UInt8, "UntypedStorage"},
    {DType::Int8, "QInt8Storage"},
    {DType::UInt8, "QUInt8Storage"},
    {DType::Int32, "QInt32Storage"},
});
inline constexpr DTypeCodes<std::string_view> kStorageTypes(kStorageRows);

}  // namespace snugfit::torch
