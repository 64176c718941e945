#include "codec/grid/bounded_pairs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "base/floats.h"
#include "codec/transcode.h"

namespace snugfit {
namespace {

constexpr int kZero = 128;
constexpr int kLargestSum = 128;

}  // namespace

float scale_for_bounded_pairs(std::span<const float> row, DType table_type) {
  // The means of pairs cannot overflow, as their sums could.
  constexpr size_t kPairsAtOnce = 256;
  std::array<float, kPairsAtOnce> means{};
  float scale = peak_of(row) / INT8_MAX;
  for (std::span rest = row; rest.size() >= 2;) {
    const size_t pairs = std::min(kPairsAtOnce, rest.size() / 2);
    for (size_t i = 0; i < pairs; ++i) means[i] = 0.5F * rest[2 * i] + 0.5F * rest[2 * i + 1];
    scale = std::max(scale, peak_of(std::span(means).first(pairs)) / (0.5F * INT8_MAX));
    rest = rest.subspan(2 * pairs);
  }
  // A subnormal scale could be rounded down by too much.
  const float least = table_type == DType::Float16 ? 0x1p-14F : std::numeric_limits<float>::min();
  return rounded_to(table_type, std::max(scale, least));
}

void bound_pairs(std::span<uint8_t> codes, int64_t columns) {
  for (; !codes.empty(); codes = codes.subspan(columns)) {
    for (int64_t i = 0; i + 1 < columns; i += 2) {
      const int sum = codes[i] + codes[i + 1] - 2 * kZero;
      const int excess = sum - std::clamp(sum, -kLargestSum, kLargestSum);
      codes[i] = static_cast<uint8_t>(codes[i] - excess / 2);
      codes[i + 1] = static_cast<uint8_t>(codes[i + 1] - (excess - excess / 2));
    }
  }
}

bool keeps_bounded_pairs(const Tensor& weight, const Encoding& encoding) {
  const std::optional<WeightCodes> stored = codes_of(weight);
  if (!stored || !can_transcode(*stored, encoding)) return false;
  const Bytes codes = transcode(*stored, encoding).codes;
  std::vector<uint8_t> bounded(codes.span().begin(), codes.span().end());
  bound_pairs(bounded, encoding.layout.columns());
  return std::ranges::equal(bounded, codes.span());
}

}  // namespace snugfit
