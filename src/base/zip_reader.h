#pragma once

#include <string>
#include <vector>

#include "base/mapped_file.h"

namespace snugfit {

struct ZipEntry {
  std::string name;
  MappedFile stored;
  bool deflated;
  int64_t size;  ///< once inflated
  uint32_t crc;

  /// Lazy, as uint8. A stored entry is mapped, and its checksum is not read.
  Tensor content() const;
  /// Likewise, but the checksum is compared whenever the bytes are read.
  Tensor checked_content() const;
  /// At most `count` bytes from the start, without inflating the rest.
  std::string start(size_t count) const;
};

bool is_zip(ByteSpan content);
/// The name of the first entry, from the start of the file alone.
std::string_view first_zip_name(ByteSpan content);
std::vector<ZipEntry> read_zip(const MappedFile& file);

}  // namespace snugfit
