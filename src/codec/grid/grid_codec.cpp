#include <algorithm>

#include "codec/codecs.h"
#include "codec/grid/bounded_pairs.h"
#include "codec/grid/grid_kernels.h"
#include "codec/grid/tensor_grid.h"

namespace snugfit {
namespace {

/// weight = scale * (code - zero) + offset. A ternary weight is such a grid with three levels.
class GridCodec final : public Codec {
 public:
  TableSizes table_sizes(const Encoding& encoding) const override {
    return {.scale_rows = has_one_grid(encoding) ? 1 : encoding.layout.rows()};
  }

  bool fit_tables(const Matrix& matrix, std::span<const float> /*importance*/, Encoded& encoded,
                  uint8_t* /*codes*/) const override {
    const Encoding& encoding = encoded.encoding;
    const Grid grid = has_one_grid(encoding) ? fit_tensor_grid(matrix, encoding) : Grid{};
    encoded.scales.assign(encoding.scale_count(), grid.scale);
    encoded.zeros.assign(encoding.scale_count(), grid.zero);
    if (encoding.table_form == TableForm::FreeOffsets)
      encoded.offsets.resize(encoding.scale_count());
    return false;
  }

  void fit_rows(std::span<const float> values, int64_t first_row, std::span<const float> importance,
                Encoded& encoded) const override {
    const Encoding& encoding = encoded.encoding;
    if (has_one_grid(encoding)) return;
    const int64_t blocks = encoding.scale_columns();
    const int64_t columns = encoding.layout.columns();
    const int64_t end = first_row + std::ssize(values) / columns;
    // Each group of a convolution has an importance of its own.
    const int64_t run =
        encoding.layout.rows() / std::max<int64_t>(std::ssize(importance) / columns, 1);
    for (int64_t row = first_row, count = 0; row < end; row += count) {
      count = std::min(end, round_up(row + 1, run)) - row;
      const auto part = [&](auto& table) {
        return table.empty() ? std::span(table)
                             : std::span(table).subspan(row * blocks, count * blocks);
      };
      if (encoding.table_form == TableForm::BoundedPairs) {
        const int64_t columns = encoding.layout.columns();
        for (int64_t row = 0; row < std::ssize(values) / columns; ++row) {
          encoded.zeros[first_row + row] = static_cast<uint8_t>(encoding.middle_code());
          encoded.scales[first_row + row] =
              scale_for_bounded_pairs(values.subspan(row * columns, columns), encoding.table_type);
        }
        return;
      }
      search_grids(encoding, values.subspan((row - first_row) * columns, count * columns),
                   importance_of_row(importance, encoding.layout, row), part(encoded.scales),
                   part(encoded.zeros), part(encoded.offsets));
    }
  }

  void nearest_codes(const Encoding& encoding, const Groups& groups, std::span<const float> values,
                     uint8_t* codes) const override {
    round_to_grids(encoding, groups, values, codes);
  }

  void decode(const Encoding& /*encoding*/, const Groups& groups, const uint8_t* codes,
              std::span<float> values) const override {
    expand_grids(groups, codes, values);
  }

 private:
  static bool has_one_grid(const Encoding& encoding) {
    return encoding.scheme.grouping == Grouping::Tensor;
  }
};

}  // namespace

const Codec& grid_codec() {
  static const GridCodec codec;
  return codec;
}

}  // namespace snugfit
