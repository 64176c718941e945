#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "model/writer.h"

namespace snugfit {

/// What a float tensor's values say about compressing it.
struct Statistics {
  bool finite = true;
  /// `least_group_peak` is exact only below 2^-14.
  Magnitudes magnitudes;
  std::string_view exact_kind;  ///< see `recognize_exact_values`
};

/// The groups are blocks of `block` inputs, or whole output channels if it is 0.
Statistics statistics_of(const Constant& constant, int64_t block = 0);

/// Whether a float tensor has no NaN and no infinity.
bool is_finite(const Tensor& tensor);

/// Gathers the statistics of each constant at most once for each size of block, however many plans
/// are made for the model.
class StatisticsCache {
 public:
  explicit StatisticsCache(ModelPtr model)
      : model_(std::move(model)), statistics_(model_->constants.size()) {}

  /// The groups are the scheme's blocks, or else whole output channels. The scheme must fit the
  /// constant. May be called for different constants at once.
  const Statistics& of(WeightId constant, const Scheme& scheme);

 private:
  ModelPtr model_;
  std::vector<std::map<int64_t, Statistics>> statistics_;  // by the size of block, with 0 for none
};

}  // namespace snugfit
