#pragma once

#include <optional>

#include "base/mapped_file.h"
#include "base/staged_output.h"

namespace snugfit {

/// A file in the system's temporary folder, for data that should not stay in memory. It is
/// removed with this object, but a mapping of it stays valid.
class TemporaryFile {
 public:
  TemporaryFile();

  void append(ByteSpan bytes);
  MappedFile map() const { return MappedFile(folder_.path()); }

 private:
  StagedOutput folder_;
  OutputFile file_;
  int64_t size_ = 0;
};

}  // namespace snugfit
