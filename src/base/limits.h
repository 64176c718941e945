#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

/// What a model file may ask of us. Each is far above any real model; docs/limits.md lists them.
namespace snugfit::limits {

constexpr size_t kRank = 32;
constexpr int64_t kElements = int64_t{1} << 40;
constexpr size_t kHeaderBytes = size_t{256} << 20;
constexpr size_t kYamlBytes = size_t{4} << 20;
constexpr int kNesting = 100;
/// Tensors, ops, or members of an archive.
constexpr size_t kTensors = 2'000'000;
/// In a pickle or a JSON text.
constexpr size_t kObjects = 16'000'000;
/// In a config, whose keys keep their order and are found by a linear search.
constexpr size_t kConfigKeys = 100'000;
/// A stride, dilation, kernel size or count of groups: times any size, it still fits 64 bits.
constexpr int64_t kWindow = int64_t{1} << 20;
/// How many times larger than its file a decompressed or broadcast tensor may be.
constexpr int64_t kExpansion = 2048;

/// `things` is a plural.
inline void require_at_most(size_t limit, size_t count, std::string_view things) {
  if (count > limit) fail("has more than the limit of {} {}", limit, things);
}

}  // namespace snugfit::limits
