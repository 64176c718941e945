#pragma once

#include "base/mapped_file.h"
#include "model/draft.h"

/// weight.bin: a header, and then a record and its data for each tensor, on multiples of 64 bytes.
namespace snugfit::coreml {

/// Checks the record at `offset` against the type and shape that the program gives it.
Tensor read_blob(const MappedFile& file, uint64_t offset, DType dtype, const Shape& shape);

class BlobFileLayout {
 public:
  BlobFileLayout(Draft& draft, size_t file);

  struct Place {
    uint64_t record_offset;  ///< what the program refers to
    Slot data;
  };
  Place reserve(DType dtype, int64_t count);
  /// Adds the header and the records to the draft.
  void close();

 private:
  Draft& draft_;
  std::vector<std::pair<Slot, std::string>> records_;
  Slot header_;
};

}  // namespace snugfit::coreml
