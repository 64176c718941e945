#pragma once

#include <cstddef>
#include <cstdint>

/// What a model file may ask of us. Each is far above any real model; docs/limits.md lists them.
namespace snugfit::limits {

constexpr size_t kRank = 32;
constexpr int64_t kElements = int64_t{1} << 40;
constexpr size_t kHeaderBytes = size_t{256} << 20;
constexpr int kNesting = 100;
constexpr size_t kPickleObjects = 16'000'000;
/// How many times larger than its file a decompressed or broadcast tensor may be.
constexpr int64_t kExpansion = 2048;

}  // namespace snugfit::limits
