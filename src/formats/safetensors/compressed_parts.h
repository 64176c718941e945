#pragma once

#include <vector>

#include "model/checkpoint.h"

/// How a compressed weight is spelt as plain tensors. docs/formats.md specifies it.
namespace snugfit::safetensors {

/// Named by suffix.
std::vector<Entry> part_entries(const Encoding& encoding);
/// In the order of `part_entries`.
std::vector<Bytes> pack_parts(const Encoded& encoded);
/// Lazy. `parts` match `part_entries`.
Tensor decode_parts(const Encoding& encoding, std::vector<NamedTensor> parts);

}  // namespace snugfit::safetensors
