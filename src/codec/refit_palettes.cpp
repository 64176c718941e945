#include <algorithm>
#include <cmath>

#include "base/floats.h"
#include "base/parallel.h"
#include "codec/codecs.h"
#include "codec/error_feedback.h"

namespace snugfit {
namespace {

/// For each entry of each palette, sums over the values that use it.
class EntrySums {
 public:
  EntrySums(std::span<const Metric> metrics, const Encoded& encoded)
      : metrics_(metrics),
        encoded_(encoded),
        rows_(encoded.encoding.layout.rows()),
        columns_(encoded.encoding.layout.columns()),
        run_(rows_ / std::ssize(metrics)) {}

  /// Sums scale * (v H), where v(row, column, entry, scale) is a matrix of the weight's size.
  template <typename Value>
  std::vector<double> of_product(const Value& value) const {
    return add_up([&](int64_t begin, int64_t end, std::vector<double>& sums) {
      Dense values(end - begin, columns_);
      Dense product(end - begin, columns_);
      for_each_value(begin, end, [&](int64_t i, int64_t j, size_t entry, float scale) {
        values.row(i - begin)[j] = value(i, j, entry, scale);
      });
      multiply(values.all(), metrics_[begin / run_].moments.all(), product.all());
      for_each_value(begin, end, [&](int64_t i, int64_t j, size_t entry, float scale) {
        sums[entry] += scale * product.row(i - begin)[j];
      });
    });
  }

  /// Sums scale² H[j][j], which is the curvature if the inputs are not correlated.
  std::vector<double> of_diagonal() const {
    return add_up([&](int64_t begin, int64_t end, std::vector<double>& sums) {
      std::vector<double> diagonal(columns_);
      for (int64_t j = 0; j < columns_; ++j) diagonal[j] = metrics_[begin / run_].moments.row(j)[j];
      for_each_value(begin, end, [&](int64_t, int64_t j, size_t entry, float scale) {
        sums[entry] += diagonal[j] * scale * scale;
      });
    });
  }

 private:
  template <typename Visit>
  void for_each_value(int64_t begin, int64_t end, const Visit& visit) const {
    const Encoding& encoding = encoded_.encoding;
    const int64_t blocks = encoding.scale_columns();
    const int64_t size = columns_ / blocks;
    for (int64_t i = begin; i < end; ++i) {
      const size_t first = i * encoding.palette_count() / rows_ * encoding.levels();
      const uint8_t* codes = encoded_.codes.data() + i * columns_;
      for (int64_t block = 0; block < blocks; ++block) {
        const float scale = encoded_.scales.empty() ? 1 : encoded_.scales[i * blocks + block];
        for (int64_t j = block * size; j < (block + 1) * size; ++j)
          visit(i, j, first + codes[j], scale);
      }
    }
  }

  /// The parts are fixed and are added in order, so the sums do not depend on the threads.
  template <typename Add>
  std::vector<double> add_up(const Add& add) const {
    constexpr int64_t kParts = 8;
    constexpr int64_t kRowsAtOnce = 192;
    std::vector parts(kParts, std::vector<double>(encoded_.palettes.size()));
    const int64_t grain = std::max(divide_up(rows_, kParts), kRowsAtOnce);
    parallel_ranges(rows_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin, next = 0; row < end; row = next) {
        next = std::min({end, row + kRowsAtOnce, round_up(row + 1, run_)});
        add(row, next, parts[begin / grain]);
      }
    });
    for (int64_t part = 1; part < kParts; ++part)
      std::ranges::transform(parts[0], parts[part], parts[0].begin(), std::plus());
    return parts[0];
  }

  std::span<const Metric> metrics_;
  const Encoded& encoded_;
  int64_t rows_;
  int64_t columns_;
  int64_t run_;  // the rows that share a metric
};

}  // namespace

// The normal equations would take longer to form than the rest of the fit. They are close to
// diagonal, so one step that is scaled by their diagonal, with its best length, nearly solves them.
void refit_palettes(std::span<const Metric> metrics, Block target, Encoded& encoded) {
  const Encoding& encoding = encoded.encoding;
  std::vector<float>& entries = encoded.palettes;
  const EntrySums sums(metrics, encoded);
  const std::vector<double> diagonal = sums.of_diagonal();
  const std::vector<double> slope =
      sums.of_product([&](int64_t i, int64_t j, size_t entry, float scale) {
        return target(i, j) - scale * entries[entry];
      });
  std::vector<float> step(entries.size());
  for (size_t k = 0; k < step.size(); ++k)  // an entry of zero stays, for pruned weights
    step[k] = diagonal[k] > 0 && entries[k] != 0 ? static_cast<float>(slope[k] / diagonal[k]) : 0;
  const std::vector<double> response = sums.of_product(
      [&](int64_t, int64_t, size_t entry, float scale) { return scale * step[entry]; });

  const float limit =
      largest_finite(encoding.decoded_type) / std::max(peak_of(encoded.scales), 1.0F);
  const size_t levels = encoding.levels();
  for (size_t first = 0; first < entries.size(); first += levels) {
    double gain = 0;
    double curvature = 0;
    for (size_t k = first; k < first + levels; ++k) {
      gain += step[k] * slope[k];
      curvature += step[k] * response[k];
    }
    std::vector<float> moved(levels);
    for (size_t k = 0; k < levels; ++k)
      moved[k] = static_cast<float>(entries[first + k] + step[first + k] * gain / curvature);
    if (!(peak_of(moved) < limit)) continue;
    std::ranges::sort(moved);  // the codes are chosen anew afterwards
    if (codec_of(encoding.scheme).settle_palette(encoding, moved))
      std::ranges::copy(moved, &entries[first]);
  }
}

}  // namespace snugfit
