#pragma once

#include <filesystem>
#include <memory>

#include "base/bytes.h"
#include "base/tensor.h"

namespace snugfit {

/// A file, or a part of one, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const;
  size_t size() const { return span_.size(); }
  /// For headers. Pages that are touched through it stay resident.
  ByteSpan span() const { return span_; }
  /// Throws, naming the file and the size expected, if the range is not within the file.
  MappedFile part(uint64_t offset, uint64_t size) const;
  /// The pages leave resident memory when the last copy of the result goes.
  Bytes read() const;
  Tensor tensor(DType dtype, Shape shape, uint64_t offset = 0) const;

 private:
  struct Mapping;
  std::shared_ptr<const Mapping> mapping_;
  ByteSpan span_;
};

}  // namespace snugfit
