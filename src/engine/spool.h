#pragma once

#include <memory>

#include "base/temporary_file.h"
#include "base/tensor.h"

namespace snugfit {

/// Keeps tensors for later: the first megabytes in memory, and the rest in a temporary file that
/// goes when the last of its tensors does.
class Spool {
 public:
  Tensor keep(const Tensor& tensor);

 private:
  std::shared_ptr<TemporaryFile> file_;
  int64_t bytes_in_memory_ = 0;
  int64_t bytes_in_file_ = 0;
};

}  // namespace snugfit
