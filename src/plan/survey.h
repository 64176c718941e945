#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "model/writer.h"

namespace snugfit {

/// What a float tensor's values say about compressing it.
struct Survey {
  bool finite = true;
  Magnitudes magnitudes;
  std::string_view exact_kind;  ///< see `recognize_exact_values`
};

Survey survey(const Tensor& tensor);

/// Surveys each constant of a model at most once, however many plans are made for it.
class Surveys {
 public:
  explicit Surveys(ModelPtr model) : model_(std::move(model)), surveys_(model_->constants.size()) {}

  /// May be called for different constants at once.
  const Survey& operator[](size_t constant);

 private:
  ModelPtr model_;
  std::vector<std::optional<Survey>> surveys_;
};

}  // namespace snugfit
