#include "base/platform.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/error.h"

namespace snugfit::platform {

#ifdef __linux__

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void prefer_huge_pages(void* memory, size_t size) { madvise(memory, size, MADV_HUGEPAGE); }

void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void start_writeback(int descriptor, int64_t offset, int64_t size) {
  sync_file_range(descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
}

bool flush_to_drive(int descriptor) { return fsync(descriptor) == 0; }

void release_mapped_pages(void* memory, size_t size) { madvise(memory, size, MADV_DONTNEED); }

bool exchange(const std::filesystem::path& a, const std::filesystem::path& b) {
  return renameat2(AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), RENAME_EXCHANGE) == 0;
}

#else

int usable_cores() { return std::max(1, static_cast<int>(std::thread::hardware_concurrency())); }
void prefer_huge_pages(void*, size_t) {}
void release_freed_memory() {}
void start_writeback(int, int64_t, int64_t) {}

// On macOS, fsync leaves the bytes in the drive's cache. Some file systems have nothing stronger.
bool flush_to_drive(int descriptor) {
  return fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0;
}

// On macOS, MADV_DONTNEED frees nothing.
void release_mapped_pages(void* memory, size_t size) { msync(memory, size, MS_INVALIDATE); }

bool exchange(const std::filesystem::path& a, const std::filesystem::path& b) {
  return renamex_np(a.c_str(), b.c_str(), RENAME_SWAP) == 0;
}

#endif

void fail_with_errno(const std::filesystem::path& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  fail("{}: cannot {}: {}", path.string(), action, cause);
}

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

}  // namespace snugfit::platform
