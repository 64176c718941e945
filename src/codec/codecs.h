#pragma once

#include <span>
#include <string_view>

#include "codec/encoding.h"

namespace snugfit {

/// The tables of consecutive groups of equally many values. Those that the encoding lacks are
/// empty.
struct Groups {
  size_t count = 0;
  std::span<const float> scales;
  std::span<const uint8_t> zeros;
  std::span<const float> offsets;
  std::span<const float> palettes;  ///< all of the weight's
  int64_t first = 0;                ///< the number of the first group, among all of the weight's
  int64_t groups_per_palette = 1;
};

/// The groups of `rows` whole rows, from `first_row` on.
Groups groups_of(const Encoded& encoded, int64_t first_row, int64_t rows);

/// The part of a weight's importance that applies to one of its rows.
inline std::span<const float> importance_of_row(std::span<const float> importance,
                                                const Layout& layout, int64_t row) {
  if (importance.empty()) return {};
  const int64_t runs = std::ssize(importance) / layout.columns();
  return importance.subspan(row * runs / layout.rows() * layout.columns(), layout.columns());
}

/// One way of turning weights into codes and tables. Plain rounding calls it along the rows of a
/// weight, and error feedback down its columns.
class Codec {
 public:
  struct TableSizes {
    int64_t scale_rows = 0;
    int64_t palettes = 0;
  };

  virtual ~Codec() = default;
  virtual TableSizes table_sizes(const Encoding& encoding) const = 0;

  /// Makes the tables, and fits those that several rows share. `importance` is as for `encode`.
  /// Returns true if the fit has also chosen the `codes`, as clustering does.
  virtual bool fit_tables(const Matrix& matrix, std::span<const float> importance, Encoded& encoded,
                          uint8_t* codes) const = 0;
  /// Fits the tables that belong to some whole rows alone.
  virtual void fit_rows(std::span<const float> /*values*/, int64_t /*first_row*/,
                        std::span<const float> /*importance*/, Encoded& /*encoded*/) const {}
  /// Rounds a palette that a fit has moved to what can be stored. False if it may not be used.
  virtual bool settle_palette(const Encoding& /*encoding*/, std::span<float> /*palette*/) const {
    return false;
  }

  /// Finds the nearest codes that decode to finite values.
  virtual void nearest_codes(const Encoding& encoding, const Groups& groups,
                             std::span<const float> values, uint8_t* codes) const = 0;
  /// The values are not yet rounded to the decoded type.
  virtual void decode(const Encoding& encoding, const Groups& groups, const uint8_t* codes,
                      std::span<float> values) const = 0;
};

struct CodecRow {
  Method method;
  std::string_view name;  ///< the bits follow it, unless there is only one width
  int least_bits;
  int most_bits;
  Grouping grouping;  ///< if the scheme's name gives none
  Codes codes;
  const Codec& (*codec)();
};

std::span<const CodecRow> codec_table();
/// Both throw on a scheme of plain floats.
const CodecRow& row_of(const Scheme& scheme);
inline const Codec& codec_of(const Scheme& scheme) { return row_of(scheme).codec(); }

}  // namespace snugfit
