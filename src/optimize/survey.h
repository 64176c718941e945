#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "model/writer.h"

namespace snugfit {

/// What a float tensor's values say about compressing it.
struct Survey {
  bool finite = true;
  /// `least_group_peak` is exact only below 2^-14.
  Magnitudes magnitudes;
  std::string_view exact_kind;  ///< see `recognize_exact_values`
};

/// The groups are blocks of this many inputs, or whole output channels for 0.
Survey survey(const Constant& constant, int64_t block = 0);

/// Whether a float tensor has no NaN and no infinity.
bool is_finite(const Tensor& tensor);

/// Surveys each constant of a model at most once for each size of block, however many plans are
/// made for it.
class Surveys {
 public:
  explicit Surveys(ModelPtr model) : model_(std::move(model)), surveys_(model_->constants.size()) {}

  /// The groups are the scheme's blocks, or else whole output channels. The scheme must fit the
  /// constant. May be called for different constants at once.
  const Survey& of(size_t constant, const Scheme& scheme);

 private:
  ModelPtr model_;
  std::vector<std::map<int64_t, Survey>> surveys_;  // by the size of block, with 0 for none
};

}  // namespace snugfit
