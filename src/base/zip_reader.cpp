#include "base/zip_reader.h"

#include <libdeflate.h>

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz/miniz.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/limits.h"

namespace snugfit {
namespace {

constexpr size_t kLocalHeaderBytes = 30;

ZipEntry read_entry(const MappedFile& file, mz_zip_archive& archive, mz_uint index) {
  mz_zip_archive_file_stat stat;
  if (mz_zip_reader_file_stat(&archive, index, &stat) == 0 || stat.m_is_supported == 0)
    fail(
        "entry {} of the zip archive is damaged, encrypted, or compressed by another method than "
        "deflate",
        index);
  const Bytes header = file.part(stat.m_local_header_ofs, kLocalHeaderBytes).read();
  const auto name_bytes = load_unaligned<uint16_t>(header.data() + 26);
  const auto extra_bytes = load_unaligned<uint16_t>(header.data() + 28);
  const uint64_t name_offset = stat.m_local_header_ofs + kLocalHeaderBytes;
  const bool deflated = stat.m_method == MZ_DEFLATED;
  const MappedFile stored = file.part(name_offset + name_bytes + extra_bytes, stat.m_comp_size);
  const std::string name(text_of(file.part(name_offset, name_bytes).read().span()));
  if (deflated ? stat.m_uncomp_size / limits::kExpansion > stored.size()
               : stat.m_uncomp_size != stored.size())
    fail("\"{}\" claims {} bytes, which its {} stored ones cannot hold", name, stat.m_uncomp_size,
         stored.size());
  return {name, stored, deflated, static_cast<int64_t>(stat.m_uncomp_size), stat.m_crc32};
}

}  // namespace

Tensor ZipEntry::content() const {
  return deflated ? checked_content() : stored.tensor(DType::UInt8, {size});
}

Tensor ZipEntry::checked_content() const {
  return Tensor::deferred(DType::UInt8, {size}, [entry = *this] {
    Bytes bytes = entry.stored.read();
    bool whole = true;
    if (entry.deflated) {
      const Buffer out(entry.size);
      const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
          inflater(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
      whole = libdeflate_deflate_decompress(inflater.get(), bytes.data(), bytes.size(), out.data(),
                                            out.size(), nullptr) == LIBDEFLATE_SUCCESS;
      bytes = out.share();
    }
    if (!whole || libdeflate_crc32(0, bytes.data(), bytes.size()) != entry.crc)
      fail("{}: \"{}\" is damaged: its checksum does not match", entry.stored.path().string(),
           entry.name);
    return bytes;
  });
}

std::string ZipEntry::start(size_t count) const {
  const Bytes bytes = stored.read();
  count = std::min<size_t>(count, size);
  if (!deflated) return std::string(text_of(bytes.span().first(count)));
  std::string text(count, '\0');
  const auto inflater = std::make_unique<tinfl_decompressor>();
  tinfl_init(inflater.get());
  size_t available = bytes.size();
  auto* out = reinterpret_cast<uint8_t*>(text.data());
  tinfl_decompress(inflater.get(), bytes.data(), &available, out, out, &count,
                   TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF);
  text.resize(count);
  return text;
}

bool is_zip(ByteSpan content) { return text_of(content).starts_with("PK\3\4"); }

std::string_view first_zip_name(ByteSpan content) {
  if (!is_zip(content) || content.size() < kLocalHeaderBytes) return {};
  return text_of(content).substr(kLocalHeaderBytes, load_unaligned<uint16_t>(content.data() + 26));
}

std::vector<ZipEntry> read_zip(const MappedFile& file) {
  mz_zip_archive archive{};
  if (mz_zip_reader_init_mem(&archive, file.span().data(), file.size(),
                             MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) == 0)
    fail("is cut short or damaged: {} bytes of a zip archive with no valid directory ({})",
         file.size(), mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
  const std::unique_ptr<mz_zip_archive, decltype(&mz_zip_reader_end)> closer(&archive,
                                                                             mz_zip_reader_end);
  limits::require_at_most(limits::kTensors, mz_zip_reader_get_num_files(&archive), "members");
  std::vector<ZipEntry> entries;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&archive); ++i)
    if (mz_zip_reader_is_file_a_directory(&archive, i) == 0)
      entries.push_back(read_entry(file, archive, i));
  return entries;
}

}  // namespace snugfit
