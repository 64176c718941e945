#include "base/bytes.h"

#include <cstdlib>
#include <new>

#include "base/error.h"
#include "base/platform.h"

namespace snugfit {

Buffer::Buffer(size_t size) : size_(size) {
  // Faulting in small pages takes longer than most of our kernels take to fill them.
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool large = size >= 2 * kHugePage;
  // Aligned by hand: glibc's aligned allocations do not reuse one another's space, and pile up.
  const size_t alignment = large ? kHugePage : 64;
  size_t room = size + alignment;
  void* const block = std::malloc(room);
  if (block == nullptr) throw std::bad_alloc();
  void* memory = block;
  std::align(alignment, size, memory, room);
  memory_.reset(static_cast<uint8_t*>(memory), [block](uint8_t*) { std::free(block); });
  if (large) platform::prefer_huge_pages(memory, size);
}

Bytes aligned(Bytes bytes, size_t alignment) {
  if (bytes.size() == 0 || reinterpret_cast<uintptr_t>(bytes.data()) % alignment == 0) return bytes;
  const Buffer copy(bytes.size());
  std::memcpy(copy.data(), bytes.data(), bytes.size());
  return copy.share();
}

ByteSpan ByteReader::take(uint64_t size) {
  require_range(position_, size, bytes_.size());
  position_ += size;
  return bytes_.subspan(position_ - size, size);
}

void require_range(uint64_t offset, uint64_t size, uint64_t available) {
  if (offset <= available && size <= available - offset) return;
  const uint64_t expected = size > UINT64_MAX - offset ? UINT64_MAX : offset + size;
  fail("is cut short: expected at least {} bytes, found {}", expected, available);
}

}  // namespace snugfit
