#include "base/temporary_file.h"

namespace snugfit {

TemporaryFile::TemporaryFile()
    : folder_(fs::temp_directory_path() / "snugfit-scratch"),
      file_(folder_.path(), 0, folder_.destination()) {}

void TemporaryFile::append(ByteSpan bytes) {
  file_.write_at(size_, bytes);
  size_ += std::ssize(bytes);
}

}  // namespace snugfit
