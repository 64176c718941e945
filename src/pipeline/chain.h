#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/samples.h"
#include "model/model.h"

namespace snugfit {

/// Two models of a folder, of which the second takes only the first's outputs: an encoder and its
/// decoder. The user's data is then for the first.
struct Chain {
  size_t first;
  size_t second;
  std::map<std::string, std::string> output_for_input;

  /// Nothing if the models do not fit so, or if `data` has the second's inputs itself.
  static std::optional<Chain> find(const std::vector<ModelPtr>& models, const fs::path& data);

  /// What the first model gives the second, for each sample.
  Samples passed_on(const Model& first_model, const Samples& samples) const;
};

}  // namespace snugfit
