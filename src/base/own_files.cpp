#include "base/own_files.h"

#include <algorithm>
#include <chrono>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"
#include "base/mapped_file.h"

namespace snugfit {
namespace {

/// The resolution of NTFS and SMB.
using Ticks = std::chrono::duration<int64_t, std::ratio<1, 10'000'000>>;
constexpr int64_t kTicksOfMark = 100'000;

fs::file_time_type marked_time(const fs::path& file) {
  const int64_t ticks =
      std::chrono::floor<Ticks>(fs::last_write_time(file).time_since_epoch()).count();
  const int64_t start = ticks - (ticks % kTicksOfMark + kTicksOfMark) % kTicksOfMark;
  const std::string facts =
      fmt::format("{}/{}/{}", file.filename().string(), fs::file_size(file), start);
  // The mark is never zero, which is what a coarse clock gives.
  const auto mark =
      static_cast<int64_t>(1 + XXH3_64bits(facts.data(), facts.size()) % (kTicksOfMark - 1));
  return fs::file_time_type(Ticks(start + mark));
}

}  // namespace

void mark_as_own(const fs::path& path) {
  if (fs::is_directory(path)) {
    for (const fs::path& file : files_below(path)) mark_as_own(path / file);
    return;
  }
  std::error_code ignored;  // an unmarked file is only protected more than it needs to be
  fs::last_write_time(path, marked_time(path), ignored);
}

bool is_own(const fs::path& path) {
  const fs::file_status status = fs::symlink_status(path);
  if (fs::is_directory(status)) return std::ranges::all_of(folder_entries(path), is_own);
  return fs::is_regular_file(status) && fs::last_write_time(path) == marked_time(path);
}

bool have_equal_contents(const fs::path& a, const fs::path& b) {
  if (fs::is_directory(a) && fs::is_directory(b)) {
    const std::vector<fs::path> files = files_below(a);
    return files == files_below(b) && std::ranges::all_of(files, [&](const fs::path& file) {
             return have_equal_contents(a / file, b / file);
           });
  }
  if (!fs::is_regular_file(a) || !fs::is_regular_file(b) || fs::file_size(a) != fs::file_size(b))
    return false;
  // In pieces, so that the pages of a large model do not all stay in memory.
  constexpr size_t kPieceBytes = size_t{16} << 20;
  const MappedFile first(a);
  const MappedFile second(b);
  for (size_t at = 0; at < first.size(); at += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, first.size() - at);
    if (text_of(first.part(at, size).read().span()) != text_of(second.part(at, size).read().span()))
      return false;
  }
  return true;
}

}  // namespace snugfit
