#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/platform.h"

namespace snugfit {

struct MappedFile::Mapping : std::enable_shared_from_this<Mapping> {
  explicit Mapping(std::filesystem::path file) : path(std::move(file)) {
    const platform::Descriptor descriptor(path, O_RDONLY | O_NONBLOCK);
    struct stat status{};
    if (!descriptor.is_open() || fstat(descriptor.number(), &status) != 0)
      platform::fail_with_errno(path, "open");
    if (!S_ISREG(status.st_mode)) fail("{}: is not a regular file", path.string());
    size = status.st_size;
    if (size == 0) return;
    void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
    if (mapped == MAP_FAILED) platform::fail_with_errno(path, "map");
    start = static_cast<uint8_t*>(mapped);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (start != nullptr) munmap(start, size);
  }

  /// A fault may map a whole huge page, so as much is released. No page is ever dirty.
  void release(ByteSpan part) const {
    if (part.empty()) return;
    const size_t offset = part.data() - start;
    const size_t first = offset / kChunk;
    const size_t end = divide_up(offset + part.size(), kChunk);
    const bool is_small = part.size() < kChunk / 8;
    if (!is_small || !release_later(first, end)) release_chunks(first, end);
  }

  /// Small tensors share their chunks, which would else be mapped again for each of them. One list
  /// serves all files, so that it bounds the memory of a thousand. Nothing waits for its lock,
  /// which a forked process may find taken.
  bool release_later(size_t first, size_t end) const {
    struct Chunk {
      std::weak_ptr<const Mapping> file;
      size_t index;
    };
    static std::mutex mutex;
    static std::vector<Chunk> recent;
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock) return false;
    for (size_t index = first; index < end; ++index) {
      std::erase_if(recent, [&](const Chunk& chunk) {
        return chunk.index == index && chunk.file.lock().get() == this;
      });
      recent.push_back({weak_from_this(), index});
      if (recent.size() <= kRecentChunks) continue;
      if (const auto file = recent.front().file.lock())
        file->release_chunks(recent.front().index, recent.front().index + 1);
      recent.erase(recent.begin());
    }
    return true;
  }

  void release_chunks(size_t first, size_t end) const {
    platform::release_mapped_pages(start + first * kChunk,
                                   std::min(size, end * kChunk) - first * kChunk);
  }

  static constexpr size_t kChunk = size_t{2} << 20;
  static constexpr size_t kRecentChunks = 4;

  std::filesystem::path path;
  uint8_t* start = nullptr;
  size_t size = 0;
};

MappedFile::MappedFile(const std::filesystem::path& path)
    : mapping_(std::make_shared<const Mapping>(path)), span_(mapping_->start, mapping_->size) {}

const std::filesystem::path& MappedFile::path() const { return mapping_->path; }

MappedFile MappedFile::part(uint64_t offset, uint64_t size) const {
  in_context(path().native(), [&] { require_range(offset, size, span_.size()); });
  MappedFile part = *this;
  part.span_ = span_.subspan(offset, size);
  return part;
}

Bytes MappedFile::read() const {
  const auto release = [file = *this](const void*) { file.mapping_->release(file.span_); };
  return {span_, std::shared_ptr<const void>(span_.data(), release)};
}

Tensor MappedFile::tensor(DType dtype, Shape shape, uint64_t offset) const {
  const MappedFile data = part(offset, bytes_for(dtype, element_count(shape)));
  return Tensor::deferred(dtype, std::move(shape), [data] { return data.read(); });
}

}  // namespace snugfit
