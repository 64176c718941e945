#include "formats/numpy/npy.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strided.h"
#include "base/text.h"

namespace snugfit::numpy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr auto kTypeRows = std::to_array<std::pair<DType, std::string_view>>({
    {DType::Bool, "b1"},
    {DType::Int8, "i1"},
    {DType::Int16, "i2"},
    {DType::Int32, "i4"},
    {DType::Int64, "i8"},
    {DType::UInt8, "u1"},
    {DType::UInt16, "u2"},
    {DType::UInt32, "u4"},
    {DType::UInt64, "u8"},
    {DType::Float16, "f2"},
    {DType::Float32, "f4"},
    {DType::Float64, "f8"},
    {DType::Complex64, "c8"},
    {DType::Complex128, "c16"},
});
constexpr DTypeCodes<std::string_view> kTypes(kTypeRows);

/// The header is a Python dict. Returns what follows a key, up to `end`.
std::string_view field(std::string_view header, std::string_view key, char end) {
  const size_t name = header.find(key);
  const size_t colon = header.find(':', name);
  if (colon == std::string_view::npos) fail("its header lacks \"{}\"", key);
  const std::string_view rest = trimmed(header.substr(colon + 1));
  return trimmed(rest.substr(0, std::min(rest.find(end), rest.find('}'))));
}

/// The header spells it with quotes and a byte order, as in '<f4'.
std::optional<DType> number_type(std::string_view type) {
  return type.size() > 3 ? kTypes.dtype(type.substr(2, type.size() - 3)) : std::nullopt;
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) fail("its header has no shape");
  Shape shape;
  for (const std::string_view word : split(text.substr(1), ',')) {
    if (trimmed(word).empty()) continue;
    const std::optional<int64_t> size = parse_integer(trimmed(word));
    if (!size) fail("its header has the shape {})", text);
    shape.push_back(*size);
  }
  return shape;
}

Tensor byte_swapped(const Tensor& tensor) {
  const bool complex = tensor.dtype() == DType::Complex64 || tensor.dtype() == DType::Complex128;
  const int64_t word = bytes_for(tensor.dtype(), 1) / (complex ? 2 : 1);
  return Tensor::deferred(tensor.dtype(), tensor.shape(), [tensor, word] {
    const Bytes bytes = tensor.bytes();
    const Buffer out(bytes.size());
    for (size_t at = 0; at < bytes.size(); at += word)
      std::ranges::reverse_copy(bytes.span().subspan(at, word), out.data() + at);
    return out.share();
  });
}

}  // namespace

bool is_npy(ByteSpan content) { return text_of(content).starts_with(kMagic); }

bool holds_numbers(std::string_view start) {
  if (!start.starts_with(kMagic)) fail("is not a NumPy array");
  return number_type(field(start, "descr", ',')).has_value();
}

Tensor read_npy(std::string_view start, const Tensor& content) {
  if (!start.starts_with(kMagic)) fail("is not a NumPy array");
  ByteReader reader(bytes_of(start));
  const uint8_t version = reader.take(kMagic.size() + 2)[kMagic.size()];
  const std::string_view header =
      text_of(reader.take(version == 1 ? reader.read<uint16_t>() : reader.read<uint32_t>()));
  const std::string_view type = field(header, "descr", ',');
  const std::optional<DType> dtype = number_type(type);
  if (!dtype) fail("has the type {}; only arrays of numbers can be read", type);
  const Shape shape = parse_shape(field(header, "shape", ')'));

  const int64_t size = bytes_for(*dtype, element_count(shape));
  require_range(reader.position(), size, content.count());
  Tensor tensor = strided_view(content, static_cast<int64_t>(reader.position()), {size}, {1})
                      .viewed_as(*dtype, shape);
  if (type[1] == '>') tensor = byte_swapped(tensor);
  if (field(header, "fortran_order", ',') != "True") return tensor;
  Shape strides = row_major_strides({shape.rbegin(), shape.rend()});
  std::ranges::reverse(strides);
  return strided_view(tensor, 0, shape, strides);
}

std::string npy_header(DType dtype, const Shape& shape) {
  const auto code = kTypes.code(dtype);
  if (!code) fail("NumPy has no {} type", dtype);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 bits_of(dtype) == 8 ? '|' : '<', *code, fmt::join(shape, ", "),
                                 shape.size() == 1 ? "," : "");
  constexpr int64_t kStartBytes = 10;
  dict.resize(round_up(kStartBytes + std::ssize(dict) + 1, 64) - kStartBytes - 1, ' ');
  std::string header(kMagic);
  append_little_endian<uint16_t>(header, 1);
  append_little_endian(header, static_cast<uint16_t>(dict.size() + 1));
  return header + dict + '\n';
}

}  // namespace snugfit::numpy
