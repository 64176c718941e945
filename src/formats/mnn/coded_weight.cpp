#include "formats/mnn/coded_weight.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/bit_packing.h"
#include "base/cast.h"
#include "base/error.h"
#include "base/floats.h"

namespace snugfit::mnn {
namespace {

float palette_step(const Encoded& encoded) { return peak_of(encoded.palettes) / INT8_MAX; }

/// On ARM CPUs with dot products but no matrix instructions, MNN's 4-bit kernel gives garbage for
/// some lengths of block. It takes only the levels -8 to 7, so such a weight is stored with its
/// levels and scales negated. The values are the same, and MNN uses its 8-bit kernel.
bool is_negated(const Encoding& encoding) {
  if (!encoding.scheme.is_integer() || encoding.scheme.bits != 4) return false;
  const int64_t taps = encoding.layout.taps();
  const int64_t inputs = encoding.layout.inputs() / encoding.scale_columns();
  const int64_t runs_of_four = divide_up(inputs, 4) * taps;
  return (runs_of_four >= 4 && runs_of_four < 8) || (taps == 1 && inputs % 16 == 4);
}

}  // namespace

std::vector<int8_t> levels_of(const Encoded& encoded) {
  std::vector<int8_t> levels(1 << encoded.encoding.scheme.bits);
  if (!encoded.encoding.scheme.has_palettes()) {
    std::iota(levels.begin(), levels.end(),
              -std::ssize(levels) / 2 + (is_negated(encoded.encoding) ? 1 : 0));
  } else if (const float step = palette_step(encoded); step > 0) {
    std::ranges::transform(encoded.palettes, levels.begin(), [&](float entry) {
      return static_cast<int8_t>(std::clamp<float>(std::round(entry / step), -INT8_MAX, INT8_MAX));
    });
  }
  return levels;
}

Bytes CodedForm::header(const Encoded& encoded) const {
  std::string bytes(1, 2);
  for (const int64_t size : {blocks(), block_length()}) {
    if (has_wide_dims())
      append_little_endian(bytes, static_cast<uint32_t>(size));
    else
      append_little_endian(bytes, static_cast<uint16_t>(size));
  }
  const std::vector<int8_t> levels = levels_of(encoded);
  append_little_endian(bytes, static_cast<uint8_t>(levels.size()));  // 256 becomes 0
  return Bytes::owning(bytes.append(text_of(bytes_of(levels))));
}

Bytes CodedForm::codes(const Encoded& encoded, int64_t first_row, bool aligns_rows) const {
  Bytes codes = encoded.codes.slice(first_row * columns(), rows * columns());
  const auto change_codes = [&](const auto& change) {
    const Buffer changed(codes.size());
    std::ranges::transform(codes.span(), changed.data(), change);
    codes = changed.share();
  };
  // Ternary codes go on the 2-bit grid, which has kernels.
  if (encoding.scheme.is_ternary()) change_codes([](uint8_t code) { return code + 1; });
  if (is_negated(encoding)) change_codes([](uint8_t code) { return 15 - code; });
  if (!aligns_rows || columns() * bits() % 8 == 0) return pack_bits_high_first(codes, bits());
  std::string aligned_rows;
  for (int64_t row = 0; row < rows; ++row)
    aligned_rows +=
        text_of(pack_bits_high_first(codes.slice(row * columns(), columns()), bits()).span());
  return Bytes::owning(std::move(aligned_rows));
}

Bytes CodedForm::scales(const Encoded& encoded, int64_t first_row) const {
  const float step = encoding.scheme.has_palettes() ? palette_step(encoded) : 1;
  const bool is_shared = encoding.scale_rows() < encoding.layout.rows();
  const float sign = is_negated(encoding) ? -1 : 1;
  const int middle = 1 << (bits() - 1);
  std::vector<float> values;
  values.reserve(2 * blocks());
  for (int64_t block = 0, first = first_row * encoding.scale_columns(); block < blocks(); ++block) {
    const int64_t entry = is_shared ? 0 : first + block;
    const float scale = encoded.scales.empty() ? step : step * encoded.scales[entry];
    if (has_offsets())
      values.push_back(static_cast<float>(middle - encoded.zeros[entry]) * scale +
                       encoded.offsets[entry]);
    values.push_back(sign * scale);
  }
  const Shape shape{std::ssize(values)};
  return float_tensor(encoding.table_type, shape, std::move(values)).bytes();
}

Header read_header(const MappedFile& buffer, bool has_wide_dims, bool is_sparse) {
  const Bytes bytes = buffer.part(0, std::min<size_t>(buffer.size(), 2 + 16 + 256)).read();
  ByteReader reader(bytes.span());
  Shape shape(reader.read<uint8_t>());
  for (int64_t& size : shape)
    size = has_wide_dims ? reader.read<uint32_t>() : reader.read<uint16_t>();
  Header header{element_count(shape)};
  if (is_sparse) return header;
  const int count = reader.read<uint8_t>();
  for (const uint8_t level : reader.take(count == 0 ? 256 : count))
    header.levels.push_back(static_cast<int8_t>(level));
  std::ranges::sort(header.levels);  // as MNN does
  header.size_bytes = reader.position();
  return header;
}

int StoredCodes::bits() const { return std::max<int>(1, std::bit_width(levels.size() - 1)); }

void StoredCodes::check() const {
  const int64_t blocks = scales.count() / (has_offsets ? 2 : 1);
  if (count == 0 || blocks == 0 || count % blocks != 0 || (has_offsets && scales.count() % 2 != 0))
    fail("its {} scales do not suit its {} weights", scales.count(), count);
  if (levels.empty() || levels.size() > 256) fail("it has {} levels", levels.size());
  require_range(0,
                row_length > 0 ? count / row_length * packed_size(row_length, bits())
                               : packed_size(count, bits()),
                codes.size_bytes());
}

Compression StoredCodes::describe(int64_t rows, int64_t inputs) const {
  const int64_t blocks_in_row = scales.count() / (has_offsets ? 2 : 1) / rows;
  const bool is_uniform = std::ranges::adjacent_find(
                              levels, [](float a, float b) { return b != a + 1; }) == levels.end();
  Scheme scheme{is_uniform ? Method::Affine : Method::Palette, bits()};
  if (is_uniform) scheme = {scheme.method, bits(), Grouping::Channel, 0, has_offsets};
  if (blocks_in_row > 1 && inputs % blocks_in_row == 0) {
    scheme.grouping = Grouping::Block;
    scheme.group_size = inputs / blocks_in_row;
  }
  return {format_as(scheme), static_cast<double>(bits())};
}

Tensor StoredCodes::decoded() const {
  return Tensor::deferred(DType::Float32, {count}, [*this] {
    const std::vector<float> table = to_floats(scales);
    const int64_t stride = has_offsets ? 2 : 1;
    const int64_t block_length = count / (std::ssize(table) / stride);
    const int64_t length = row_length > 0 ? row_length : count;
    const int64_t row_bytes = packed_size(length, bits());
    std::vector<float> all_levels = levels;
    all_levels.resize(256);
    const Bytes packed = codes.bytes();
    std::vector<float> values(count);
    for (int64_t first = 0; first < count; first += length) {
      const Bytes row = unpack_bits_high_first(packed.slice(first / length * row_bytes, row_bytes),
                                               length, bits());
      for (int64_t i = 0; i < length; ++i) {
        const float* block = &table[(first + i) / block_length * stride];
        const float level = all_levels[row.data()[i]];
        values[first + i] =
            factor * (has_offsets ? block[0] + (level - least_level) * block[1] : level * block[0]);
      }
    }
    return Bytes::owning(std::move(values));
  });
}

}  // namespace snugfit::mnn
