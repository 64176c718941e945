#include "formats/coreml/blob_file.h"

#include <array>

#include "base/error.h"

namespace snugfit::coreml {
namespace {

constexpr auto kTypeRows = std::to_array<std::pair<DType, uint32_t>>({
    {DType::Float16, 1},
    {DType::Float32, 2},
    {DType::UInt8, 3},
    {DType::Int8, 4},
    {DType::BFloat16, 5},
    {DType::Int16, 6},
    {DType::UInt16, 7},
    {DType::Int4, 8},
    {DType::UInt1, 9},
    {DType::UInt2, 10},
    {DType::UInt4, 11},
    {DType::UInt3, 12},
    {DType::UInt6, 13},
    {DType::Int32, 14},
    {DType::UInt32, 15},
    {DType::Float8E4M3, 16},
    {DType::Float8E5M2, 17},
});
constexpr DTypeCodes<uint32_t> kTypes(kTypeRows);
constexpr int64_t kRecordBytes = 64;
constexpr uint32_t kSentinel = 0xDEADBEEF;
constexpr uint32_t kFileVersion = 2;

}  // namespace

Tensor read_blob(const MappedFile& file, uint64_t offset, DType dtype, const Shape& shape) {
  const Bytes bytes = file.part(offset, kRecordBytes).read();
  ByteReader record(bytes.span());
  if (record.read<uint32_t>() != kSentinel)
    fail("{}: has no record at offset {}", file.path().string(), offset);
  const auto code = record.read<uint32_t>();
  const auto size = record.read<uint64_t>();
  if (code != kTypes.code(dtype) ||
      std::cmp_not_equal(size, bytes_for(dtype, element_count(shape))))
    fail(
        "{}: the record at offset {} holds {} bytes of type {}, but the program expects {} of "
        "shape {}",
        file.path().string(), offset, size, code, dtype, shape_text(shape));
  return file.tensor(dtype, shape, record.read<uint64_t>());
}

BlobFileLayout::BlobFileLayout(Draft& draft, size_t file)
    : draft_(draft), header_(draft.reserve(file, kRecordBytes)) {}

BlobFileLayout::Place BlobFileLayout::reserve(DType dtype, int64_t count) {
  const Slot record = draft_.reserve(header_.file, kRecordBytes, kRecordBytes);
  const Slot data = draft_.reserve(header_.file, bytes_for(dtype, count));
  const std::optional<uint32_t> code = kTypes.code(dtype);
  if (!code) fail("Core ML cannot store {} in its weight file", dtype);
  std::string fields;
  append_little_endian(fields, kSentinel);
  append_little_endian(fields, *code);
  append_little_endian(fields, data.size);
  append_little_endian(fields, data.offset);
  append_little_endian(fields, 8 * data.size - count * bits_of(dtype));
  fields.resize(kRecordBytes);
  records_.emplace_back(record, std::move(fields));
  return {static_cast<uint64_t>(record.offset), data};
}

void BlobFileLayout::close() {
  std::string fields;
  append_little_endian(fields, static_cast<uint32_t>(records_.size()));
  append_little_endian(fields, kFileVersion);
  fields.resize(kRecordBytes);
  records_.emplace_back(header_, std::move(fields));
  // First, so that they do not dirty pages that are already on their way to disk.
  draft_.add_first_step([records = std::move(records_)](const Sink& sink) {
    for (const auto& [slot, bytes] : records) sink.put(slot, bytes_of(bytes));
  });
}

}  // namespace snugfit::coreml
