#pragma once

#include <string>
#include <vector>

#include "base/mapped_file.h"

/// The little of protobuf's wire format that it takes to keep weights out of parsed messages.
namespace snugfit::onnx_format {

/// Tensors up to this size stay in the message, where shape inference can read them.
constexpr int64_t kLargestInlineBytes = 1024;

struct Skeleton {
  /// A ModelProto in which each large tensor has, in place of its data, an `external_data` entry
  /// with the key `kPayloadKey` and an index into `payloads` as its value.
  std::string message;
  std::vector<MappedFile> payloads;
};
constexpr std::string_view kPayloadKey = "snugfit.payload";

Skeleton strip_large_tensors(const MappedFile& file);

/// The tag and the length that come before a field's bytes.
std::string field_header(int field, uint64_t size);

}  // namespace snugfit::onnx_format
