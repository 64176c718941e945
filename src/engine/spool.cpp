#include "engine/spool.h"

#include <array>

namespace snugfit {

Tensor Spool::keep(const Tensor& tensor) {
  constexpr int64_t kMemoryBytes = int64_t{8} << 20;
  const Bytes bytes = tensor.bytes();
  if (bytes.size() <= 64 || bytes_in_memory_ + tensor.size_bytes() <= kMemoryBytes) {
    bytes_in_memory_ += tensor.size_bytes();
    return {tensor.dtype(), tensor.shape(), bytes};
  }
  if (!file_) file_ = std::make_shared<TemporaryFile>();
  const int64_t offset = bytes_in_file_;
  bytes_in_file_ = round_up(offset + tensor.size_bytes(), 64);
  constexpr std::array<uint8_t, 64> kPadding{};
  file_->append(bytes.span());
  file_->append(std::span(kPadding).first(bytes_in_file_ - offset - bytes.size()));
  return Tensor::deferred(tensor.dtype(), tensor.shape(),
                          [file = file_, offset, size = bytes.size()] {
                            return file->map().part(offset, size).read();
                          });
}

}  // namespace snugfit
