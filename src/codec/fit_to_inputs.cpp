#include "codec/fit_to_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/floats.h"
#include "base/parallel.h"
#include "codec/codec.h"
#include "codec/error_feedback.h"
#include "codec/grid/bounded_pairs.h"
#include "codec/rotation.h"
#include "codec/row_sample.h"

namespace snugfit {
namespace {

constexpr int64_t kTrialRows = 48;

/// An even number of equal tasks, each with rows enough for fast matrix products.
int64_t rows_per_task(int64_t rows) {
  constexpr int64_t kMostRows = 288;
  return round_up(divide_up(rows, round_up(divide_up(rows, kMostRows), 2)), 16);
}

/// With few cases for its size, a layer's correlations are partly chance. This is the least share
/// by which its diagonal is raised against them.
float least_shrinkage(const InputMoments& moments) {
  return std::min(1.0F, 0.5F * static_cast<float>(moments.columns()) /
                            static_cast<float>(std::max<int64_t>(moments.cases(), 1)));
}

/// The metric of one group of inputs, at any shrinkage.
class ShrinkableMetric {
 public:
  ShrinkableMetric(const InputMoments& moments, bool centered, Metric& metric)
      : metric_(metric), energy_(moments.columns()) {
    const int64_t size = moments.columns();
    metric = {moments.second_moments(centered), Dense(size, size), std::vector<int64_t>(size)};
    is_usable_ = moments.cases() > 0 && std::isfinite(peak_of(metric.moments.values));
    double mean = 0;
    for (int64_t j = 0; is_usable_ && j < size; ++j)
      mean += (energy_[j] = std::max(metric.moments.row(j)[j], 0.0F)) / static_cast<double>(size);
    // The floor gives plain rounding to inputs that were never seen.
    floor_ = static_cast<float>(mean > 0 ? 0.02 * mean : 1);
    std::iota(metric.order.begin(), metric.order.end(), 0);
    std::ranges::stable_sort(metric.order, {}, [&](int64_t j) { return energy_[j]; });
  }

  /// Moments that cannot be factored give way to the identity, which means plain rounding.
  void shrink(float shrinkage) {
    if (shrinkage == shrinkage_) return;
    shrinkage_ = shrinkage;
    const auto size = std::ssize(energy_);
    for (int64_t j = 0; j < size; ++j)
      metric_.moments.row(j)[j] = energy_[j] * (1 + shrinkage) + floor_;
    for (int64_t i = 0; i < size; ++i) {
      const float* row = metric_.moments.row(metric_.order[i]);
      for (int64_t j = 0; j <= i; ++j) metric_.factor.row(i)[j] = row[metric_.order[j]];
    }
    is_usable_ = is_usable_ && factor_cholesky(metric_.factor.all());
    if (is_usable_) return;
    for (Dense* matrix : {&metric_.moments, &metric_.factor}) {
      std::ranges::fill(matrix->values, 0);
      for (int64_t j = 0; j < size; ++j) matrix->row(j)[j] = 1;
    }
  }

  bool is_usable() const { return is_usable_; }

 private:
  Metric& metric_;
  std::vector<float> energy_;
  float floor_;
  float shrinkage_ = -1;
  bool is_usable_;
};

/// Moves the rows, by ridge regression, so that they undo the error of the layers before.
void correct_for_drift(const Metric& metric, const Dense& drift, Block rows) {
  parallel_ranges(rows.rows, rows_per_task(rows.rows), [&](int64_t begin, int64_t end) {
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

Dense rows_of(const Matrix& matrix) {
  Dense rows(matrix.layout().rows(), matrix.layout().columns());
  matrix.for_each_run(0, matrix.layout().rows(), [&](int64_t row, std::span<const float> values) {
    std::ranges::copy(values, rows.row(row));
  });
  return rows;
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

/// Fits any number of weights to the same inputs.
class Fitter {
 public:
  Fitter(const LayerInputs& inputs, bool have_biases)
      : groups_(inputs.groups),
        have_biases_(have_biases),
        metrics_(groups_.size(), {Dense(0, 0), Dense(0, 0)}) {
    for (size_t g = 0; g < groups_.size(); ++g) {
      shrinkable_.emplace_back(groups_[g], have_biases, metrics_[g]);
      if (groups_[g].has_drift()) drifts_.push_back(groups_[g].drift_moments(have_biases));
    }
  }

  void shrink(float shrinkage) {
    parallel_for(std::ssize(groups_), [&](int64_t g) { shrinkable_[g].shrink(shrinkage); });
  }

  FittedLayer fit(const WeightToFit& weight, Effort effort) const {
    const Encoding& encoding = weight.encoding;
    const Matrix original(weight.values, encoding.layout);
    const Dense target = target_for(original, encoding);
    FittedLayer fitted{fit_tables(weight, target)};
    const Buffer codes(encoding.layout.count());
    fitted.encoded.codes = codes.share();
    const auto round = [&](bool refine) {
      const int64_t run = encoding.layout.rows() / std::ssize(groups_);
      parallel_for(std::ssize(groups_), [&](int64_t g) {
        parallel_ranges(run, rows_per_task(run), [&](int64_t begin, int64_t end) {
          round_with_feedback(metrics_[g], target.all().row_range(g * run + begin, g * run + end),
                              g * run + begin, refine, fitted.encoded, codes.data());
        });
      });
    };
    if (effort == Effort::Full && encoding.scheme.has_palettes()) {
      round(/*refine=*/false);
      refit_palettes(metrics_, target.all(), fitted.encoded);
    }
    round(effort == Effort::Full);
    if (encoding.table_form == TableForm::BoundedPairs)
      bound_pairs(codes.as<uint8_t>(), encoding.layout.columns());
    if (have_biases_ && groups_[0].cases() > 0)
      fitted.bias_change = mean_errors(original, fitted.encoded, groups_);
    return fitted;
  }

 private:
  /// The float weights that would give the float model's outputs from the compressed model's
  /// inputs.
  Dense target_for(const Matrix& original, const Encoding& encoding) const {
    Dense target = rows_of(original);
    const int64_t run = encoding.layout.rows() / std::ssize(groups_);
    parallel_for(std::ssize(drifts_), [&](int64_t g) {
      if (shrinkable_[g].is_usable())
        correct_for_drift(metrics_[g], drifts_[g], target.all().row_range(g * run, (g + 1) * run));
    });
    const float limit = largest_finite(encoding.decoded_type);
    for (float& value : target.values) value = std::clamp(value, -limit, limit);
    return target;
  }

  Encoded fit_tables(const WeightToFit& weight, const Dense& target) const {
    const Encoding& encoding = weight.encoding;
    // One grid for a whole weight may be fixed by a rule of its format, so it comes from the weight
    // itself.
    if (!encoding.scheme.has_palettes() && encoding.scheme.grouping == Grouping::Tensor)
      return encode(weight.values, encoding);
    std::vector<float> importance;
    for (const Metric& metric : metrics_)
      for (int64_t j = 0; j < std::ssize(metric.order); ++j)
        importance.push_back(metric.moments.row(j)[j]);
    const float largest = peak_of(importance);
    for (float& value : importance) value = std::max(value / largest, 1e-9F);
    const Layout& layout = encoding.layout;
    Encoding in_matrix_order = encoding;
    in_matrix_order.layout = Layout({layout.rows(), layout.inputs(), layout.taps()}, 0, 1);
    const Tensor moved(DType::Float32, in_matrix_order.layout.shape(),
                       Bytes(bytes_of(target.values), nullptr));
    Encoded encoded = encode(moved, in_matrix_order, nullptr, importance);
    encoded.encoding = encoding;
    return encoded;
  }

  std::span<const InputMoments> groups_;
  bool have_biases_;
  std::vector<Metric> metrics_;
  std::vector<ShrinkableMetric> shrinkable_;
  std::vector<Dense> drifts_;
};

/// Tries a few rows of each weight at rising shrinkage. More of it makes a fit hold better on
/// inputs of another kind, so the most is taken that costs little on the held-out cases.
float choose_shrinkage(std::span<const WeightToFit> weights, const LayerInputs& inputs,
                       Fitter& fitter) {
  constexpr double kTolerance = 1.03;
  constexpr float kMostShrinkage = 8;
  std::vector<WeightToFit> trials;
  for (const WeightToFit& weight : weights) {
    const RowSample sample(weight.values, weight.encoding.layout, kTrialRows);
    trials.push_back({sample.values, sample.encoding_like(weight.encoding)});
  }
  float chosen = least_shrinkage(inputs.groups[0]);
  double least_error = HUGE_VAL;
  float shrinkage = chosen;
  while (shrinkage < kMostShrinkage) {
    fitter.shrink(shrinkage);
    std::vector<double> errors(trials.size());
    parallel_for(std::ssize(trials), [&](int64_t i) {
      errors[i] = held_out_error(trials[i].values, fitter.fit(trials[i], Effort::Quick), inputs);
    });
    double error = 1;
    for (const double own : errors) error *= std::pow(own, 1 / static_cast<double>(errors.size()));
    if (!(error < least_error * kTolerance)) break;
    least_error = std::min(least_error, error);
    chosen = shrinkage;
    // Steps below a few percent would be lost beside the floor.
    shrinkage = std::max(4 * shrinkage, 0.05F);
  }
  return chosen;
}

}  // namespace

std::vector<FittedLayer> fit_to_inputs(std::span<const WeightToFit> weights,
                                       const LayerInputs& inputs, bool have_biases, Effort effort) {
  // In the basis of its inputs, a rotated weight is a plain one.
  std::vector<WeightToFit> plain(weights.begin(), weights.end());
  for (auto& [values, encoding] : plain)
    if (std::exchange(encoding.is_rotated, false)) values = rotated(values, encoding.layout);
  Fitter fitter(inputs, have_biases);
  // The groups of a convolution have few inputs each, and so many cases for their size.
  const bool chooses =
      effort == Effort::Full && inputs.groups.size() == 1 && !inputs.held_out.values.empty();
  fitter.shrink(chooses ? choose_shrinkage(plain, inputs, fitter)
                        : least_shrinkage(inputs.groups[0]));
  std::vector<FittedLayer> fitted;
  for (size_t i = 0; i < weights.size(); ++i) {
    fitted.push_back(fitter.fit(plain[i], effort));
    fitted.back().encoded.encoding = weights[i].encoding;
  }
  return fitted;
}

double held_out_error(const Tensor& weight, const FittedLayer& fitted, const LayerInputs& inputs) {
  const Layout& layout = fitted.encoded.encoding.layout;
  const int64_t groups = std::ssize(inputs.groups);
  const int64_t columns = layout.columns();
  const RowSample sample(weight, layout, groups > 1 ? layout.rows() : kTrialRows);
  const int64_t count = std::ssize(sample.rows);
  Dense exact = rows_of({sample.values, sample.encoding_like(fitted.encoded.encoding).layout});
  if (fitted.encoded.encoding.is_rotated) rotate_blocks(exact.values);
  Dense decoded(count, columns);
  Dense errors(count, inputs.held_out.all().rows);
  if (errors.values.empty()) return 0;
  for (int64_t i = 0; i < count; ++i) {
    decode_rows(fitted.encoded, sample.rows[i], {decoded.row(i), static_cast<size_t>(columns)});
    if (!fitted.bias_change.empty())
      std::fill_n(errors.row(i), errors.all().columns, fitted.bias_change[sample.rows[i]]);
  }
  for (int64_t g = 0; g < groups; ++g) {
    const auto add = [&](const Dense& rows, const Dense& cases, float factor) {
      const int64_t begin = g * count / groups;
      const int64_t end = (g + 1) * count / groups;
      multiply(rows.all().row_range(begin, end),
               cases.all().column_range(g * columns, (g + 1) * columns).transposed(),
               errors.all().row_range(begin, end), factor, 1);
    };
    add(decoded, inputs.held_out, 1);
    add(exact, inputs.float_held_out, -1);
  }
  return std::transform_reduce(errors.values.begin(), errors.values.end(), 0.0, std::plus(),
                               [](double error) { return error * error; });
}

}  // namespace snugfit
