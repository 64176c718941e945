#include "codec/fit_to_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "base/parallel.h"
#include "codec/codec.h"
#include "codec/error_feedback.h"

namespace snugfit {
namespace {

constexpr int64_t kRowsPerTask = 192;

/// Nothing if the moments are not finite.
std::optional<Metric> metric_of(const InputMoments& moments, bool centered) {
  const int64_t size = moments.columns();
  if (moments.cases() == 0) return std::nullopt;
  Metric metric{moments.second_moments(centered), Dense(size, size), std::vector<int64_t>(size)};
  const Block h = metric.moments.all();
  double mean = 0;
  for (int64_t j = 0; j < size; ++j) mean += std::max(h(j, j), 0.0F) / static_cast<double>(size);
  // The floor gives inputs that were never seen plain rounding. With few cases for its size, a
  // layer's correlations are partly chance, so they are shrunk.
  const auto floor = static_cast<float>(mean > 0 ? 0.02 * mean : 1);
  const auto shrinkage = static_cast<float>(
      std::min(1.0, 0.5 * static_cast<double>(size) / static_cast<double>(moments.cases())));
  for (int64_t j = 0; j < size; ++j) h(j, j) = std::max(h(j, j), 0.0F) * (1 + shrinkage) + floor;
  if (!std::isfinite(peak_of(metric.moments.values))) return std::nullopt;

  std::iota(metric.order.begin(), metric.order.end(), 0);
  std::ranges::stable_sort(metric.order, {}, [&](int64_t j) { return h(j, j); });
  for (int64_t i = 0; i < size; ++i)
    for (int64_t j = 0; j <= i; ++j) metric.factor.row(i)[j] = h(metric.order[i], metric.order[j]);
  return factor_cholesky(metric.factor.all()) ? std::optional(std::move(metric)) : std::nullopt;
}

/// Moves the rows, by ridge regression, so that they undo the error of the layers before.
void correct_for_drift(const Metric& metric, const Dense& drift, Block rows) {
  parallel_ranges(rows.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    const Block own = rows.row_range(begin, end);
    const Dense pull(rows.columns, own.rows);
    multiply(drift.all(), own.transposed(), pull.all());
    Dense change(rows.columns, own.rows);
    for (int64_t j = 0; j < rows.columns; ++j)
      std::copy_n(pull.row(metric.order[j]), own.rows, change.row(j));
    solve_cholesky(metric.factor.all(), change.all());
    if (!std::isfinite(peak_of(change.values))) return;
    for (int64_t i = 0; i < own.rows; ++i)
      for (int64_t j = 0; j < rows.columns; ++j) own(i, metric.order[j]) += change.row(j)[i];
  });
}

/// What is left of the mean of each row's output.
std::vector<float> mean_errors(const Matrix& original, const Encoded& encoded,
                               std::span<const InputMoments> groups) {
  const Layout& layout = original.layout();
  const int64_t columns = layout.columns();
  std::vector<std::vector<double>> means(groups.size());
  std::vector<std::vector<double>> drifts(groups.size());
  for (size_t g = 0; g < groups.size(); ++g)
    for (int64_t j = 0; j < columns; ++j) {
      means[g].push_back(groups[g].mean(j));
      drifts[g].push_back(groups[g].mean_drift(j));
    }
  std::vector<float> errors(layout.rows());
  std::vector<float> decoded(columns);
  original.for_each_run(0, layout.rows(), [&](int64_t row, std::span<const float> values) {
    for (; !values.empty(); values = values.subspan(columns), ++row) {
      const size_t g = row * groups.size() / layout.rows();
      decode_rows(encoded, row, decoded);
      double error = 0;
      for (int64_t j = 0; j < columns; ++j)
        error += (values[j] - decoded[j]) * means[g][j] + values[j] * drifts[g][j];
      errors[row] = std::isfinite(error) ? static_cast<float>(error) : 0;
    }
  });
  return errors;
}

}  // namespace

FittedLayer fit_to_inputs(const Tensor& weight, const Encoding& encoding,
                          std::span<const InputMoments> groups, bool has_bias, Effort effort) {
  const Layout& layout = encoding.layout;
  const Matrix original(weight, layout);
  Dense target(layout.rows(), layout.columns());
  original.for_each_run(0, layout.rows(), [&](int64_t row, std::span<const float> values) {
    std::ranges::copy(values, target.row(row));
  });

  const int64_t group_rows = layout.rows() / std::ssize(groups);
  std::vector<std::optional<Metric>> metrics(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t g) {
    metrics[g] = metric_of(groups[g], has_bias);
    if (metrics[g] && groups[g].has_drift())
      correct_for_drift(*metrics[g], groups[g].drift_moments(has_bias),
                        target.all().row_range(g * group_rows, (g + 1) * group_rows));
  });
  const float limit = largest_finite(encoding.decoded_type);
  for (float& value : target.values) value = std::clamp(value, -limit, limit);

  std::vector<float> importance;
  for (int64_t j = 0; groups.size() == 1 && metrics[0] && j < layout.columns(); ++j)
    importance.push_back(metrics[0]->moments.row(j)[j]);
  const float largest = peak_of(importance);
  for (float& value : importance) value /= largest;
  // One grid for a whole weight may be fixed by a rule of its format, so it comes from the weight
  // itself.
  const bool has_one_grid =
      !encoding.scheme.has_palettes() && encoding.scheme.grouping == Grouping::Tensor;
  Encoding in_matrix_order = encoding;
  in_matrix_order.layout = Layout({layout.rows(), layout.inputs(), layout.taps()}, 0, 1);
  const Tensor moved(DType::Float32, in_matrix_order.layout.shape(),
                     Bytes(bytes_of(target.values), nullptr));
  FittedLayer fitted{has_one_grid ? encode(weight, encoding)
                                  : encode(moved, in_matrix_order, nullptr, importance)};
  fitted.encoded.encoding = encoding;

  std::vector<uint8_t> codes(fitted.encoded.codes.span().begin(),
                             fitted.encoded.codes.span().end());
  const int64_t tasks_per_group = divide_up(group_rows, kRowsPerTask);
  parallel_for(std::ssize(groups) * tasks_per_group, [&](int64_t task) {
    const int64_t g = task / tasks_per_group;
    const int64_t begin = g * group_rows + task % tasks_per_group * kRowsPerTask;
    const int64_t end = std::min((g + 1) * group_rows, begin + kRowsPerTask);
    if (metrics[g])
      round_with_feedback(*metrics[g], target.all().row_range(begin, end), begin,
                          effort == Effort::Full, fitted.encoded, codes.data());
  });
  fitted.encoded.codes = Bytes::owning(std::move(codes));
  if (has_bias && groups[0].cases() > 0)
    fitted.bias_change = mean_errors(original, fitted.encoded, groups);
  return fitted;
}

}  // namespace snugfit
