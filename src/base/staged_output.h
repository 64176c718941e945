#pragma once

#include <optional>

#include "base/bytes.h"
#include "base/paths.h"
#include "base/platform.h"

namespace snugfit {

/// A new file that any number of threads write at offsets.
class OutputFile {
 public:
  /// Errors name the file as `shown_as`. Bytes that are never written are zero.
  OutputFile(const fs::path& path, int64_t size_bytes, fs::path shown_as);

  void write_at(int64_t offset, ByteSpan bytes) const;
  /// Returns once the data is on disk.
  void sync() const;

 private:
  fs::path shown_as_;
  platform::Descriptor descriptor_;
};

/// An output that is built in a hidden folder beside its destination and takes its name in one
/// step. Until `commit`, and if that is never called, the destination stays as it was.
class StagedOutput {
 public:
  explicit StagedOutput(const fs::path& destination);
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;
  ~StagedOutput();

  const fs::path& destination() const { return destination_; }
  /// Where to write. It has the destination's file name; files written beside it are moved first.
  fs::path path() const { return folder_ / destination_.filename(); }
  /// Makes the output one file with these bytes.
  void write(ByteSpan bytes) const;
  void commit();

 private:
  fs::path destination_;
  fs::path folder_;
  std::optional<platform::Descriptor> lock_;
};

}  // namespace snugfit
