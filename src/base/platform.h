#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

/// Every call that POSIX lacks is here.
namespace snugfit::platform {

/// The cores that this process may use.
int usable_cores();
void prefer_huge_pages(void* memory, size_t size);
/// Gives freed heap back to the system. The allocator keeps what lies between blocks that live on.
void release_freed_memory();
/// Starts writing a range to disk without waiting for it.
void start_writeback(int descriptor, int64_t offset, int64_t size);
/// Returns once the drive itself holds the file's bytes. False on failure, with the cause in errno.
bool flush_to_drive(int descriptor);
/// Takes pages of a mapped file out of this process's memory. They are read again if they are used.
void release_mapped_pages(void* memory, size_t size);
/// Swaps two names in one step. False if the file system cannot.
bool exchange(const std::filesystem::path& a, const std::filesystem::path& b);

/// Throws an Error that names the path and says what errno says.
[[noreturn]] void fail_with_errno(const std::filesystem::path& path, std::string_view action);

/// An open file or folder.
class Descriptor {
 public:
  /// Check `is_open`; errno has the cause.
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace snugfit::platform
