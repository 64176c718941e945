#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "model/checkpoint.h"

/// The safetensors file itself: named tensors and string metadata.
namespace snugfit::safetensors {

using Metadata = std::map<std::string, std::string>;

struct Container {
  std::vector<NamedTensor> tensors;  ///< in the order of their data
  Metadata metadata;
};

bool recognizes(ByteSpan content);
Container read_container(const MappedFile& file);
void lay_out_container(const std::vector<EntryGroup>& groups, const Metadata& metadata,
                       Draft& draft);

}  // namespace snugfit::safetensors
