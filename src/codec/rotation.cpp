#include "codec/rotation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace snugfit {

bool can_rotate(const Encoding& encoding) {
  const Scheme& scheme = encoding.scheme;
  return scheme.is_integer() && scheme.bits == 8 && scheme.grouping == Grouping::Channel &&
         encoding.layout.taps() == 1 && encoding.layout.inputs() % kRotationBlock == 0;
}

// Every stage of this form of the fast transform has the same shape, which compilers vectorize.
void rotate_blocks(std::span<float> values) {
  constexpr size_t kHalf = kRotationBlock / 2;
  using Run = std::array<float, kRotationBlock>;
  const auto stage = [](const Run& from) {
    Run to;
    for (size_t i = 0; i < kHalf; ++i) {
      to[2 * i] = from[i] + from[i + kHalf];
      to[2 * i + 1] = from[i] - from[i + kHalf];
    }
    return to;
  };
  static_assert(kRotationBlock == 1 << 5);
  for (; !values.empty(); values = values.subspan(kRotationBlock)) {
    Run run;
    for (size_t i = 0; i < run.size(); ++i) run[i] = values[i] * kRotationEntry;
    std::ranges::copy(stage(stage(stage(stage(stage(run))))), values.begin());
  }
}

Tensor rotated(const Tensor& weight, const Layout& layout) {
  std::vector<float> rows(layout.count());
  Matrix(weight, layout)
      .for_each_run(0, layout.rows(), [&](int64_t row, std::span<const float> values) {
        std::ranges::copy(values, &rows[row * layout.columns()]);
      });
  rotate_blocks(rows);
  return layout.to_storage_order(Tensor::of(DType::Float32, {layout.count()}, std::move(rows)),
                                 layout.shape());
}

Tensor rotation_signs() {
  std::vector<int8_t> signs;
  for (unsigned row = 0; row < kRotationBlock; ++row)
    for (unsigned column = 0; column < kRotationBlock; ++column)
      signs.push_back(std::popcount(row & column) % 2 == 0 ? 1 : -1);
  return Tensor::of(DType::Int8, {kRotationBlock, kRotationBlock}, std::move(signs));
}

}  // namespace snugfit
