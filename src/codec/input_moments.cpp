#include "codec/input_moments.h"

namespace snugfit {

InputMoments::InputMoments(int64_t columns, bool has_drift)
    : origin_(columns), sums_(columns), drift_sums_(columns), products_(columns, columns) {
  if (has_drift) cross_.emplace(columns, columns);
}

void InputMoments::add(Block inputs, Block drift) {
  if (cases_ == 0)
    for (int64_t row = 0; row < inputs.rows; ++row)
      for (int64_t j = 0; j < columns(); ++j)
        origin_[j] += inputs(row, j) / static_cast<float>(inputs.rows);
  for (int64_t row = 0; row < inputs.rows; ++row) {
    float* values = &inputs(row, 0);
    for (int64_t j = 0; j < columns(); ++j) sums_[j] += values[j] -= origin_[j];
    for (int64_t j = 0; cross_ && j < columns(); ++j) drift_sums_[j] += drift(row, j);
  }
  cases_ += inputs.rows;
  add_products(inputs, inputs, products_.all(), /*lower=*/true);
  if (cross_) add_products(inputs, drift, cross_->all(), /*lower=*/false);
}

Dense InputMoments::second_moments(bool centered) const {
  const auto count = static_cast<double>(cases_);
  std::vector<double> offsets(columns());
  std::vector<double> means(columns());
  for (int64_t j = 0; j < columns(); ++j) {
    offsets[j] = sums_[j] / count;
    means[j] = centered ? 0 : mean(j);
  }
  Dense moments(columns(), columns());
  for (int64_t i = 0; i < columns(); ++i)
    for (int64_t j = 0; j <= i; ++j)
      moments.row(j)[i] = moments.row(i)[j] = static_cast<float>(
          products_.row(i)[j] / count - offsets[i] * offsets[j] + means[i] * means[j]);
  return moments;
}

Dense InputMoments::drift_moments(bool centered) const {
  const auto count = static_cast<double>(cases_);
  Dense moments = cross_.value_or(Dense(columns(), columns()));
  for (int64_t i = 0; i < columns(); ++i) {
    const double offset = centered ? -sums_[i] / count : origin_[i];
    for (int64_t j = 0; j < columns(); ++j)
      moments.row(i)[j] = static_cast<float>((moments.row(i)[j] + offset * drift_sums_[j]) / count);
  }
  return moments;
}

}  // namespace snugfit
