#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/platform.h"

namespace snugfit {

struct MappedFile::Mapping {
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

  void release(ByteSpan part) const {
    // A fault may map a whole huge page, so release as much. No page is ever dirty.
    constexpr size_t kMargin = size_t{2} << 20;
    const size_t offset = part.data() - start;
    const size_t first = offset / kMargin * kMargin;
    const size_t last = std::min<size_t>(size, round_up(offset + part.size(), kMargin));
    if (first < last) madvise(start + first, last - first, MADV_DONTNEED);
  }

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
