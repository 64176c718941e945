#include "codec/codecs.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace snugfit {

// Each is defined in its own folder.
const Codec& grid_codec();
const Codec& palette_codec();

constexpr auto kCodecs = std::to_array<CodecRow>({
    {Method::Affine, "int", 2, 8, Grouping::Block, Codes::Integers, grid_codec},
    {Method::Palette, "lut", 1, 8, Grouping::Tensor, Codes::Indices, palette_codec},
    {Method::Ternary, "ternary", 2, 2, Grouping::Tensor, Codes::Trits, grid_codec},
});

std::span<const CodecRow> codec_table() { return kCodecs; }

const CodecRow& row_of(const Scheme& scheme) {
  const auto* row = std::ranges::find(kCodecs, scheme.method, &CodecRow::method);
  expect(row != kCodecs.end(), "a scheme that has codes");
  return *row;
}

Codes Scheme::codes() const { return method == Method::Float ? Codes::None : row_of(*this).codes; }

}  // namespace snugfit
