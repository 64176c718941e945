#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/samples.h"
#include "model/model.h"
#include "verify/judge.h"

namespace snugfit {

/// Two models of a folder, of which the second takes only the first's outputs: an encoder and its
/// decoder. The user's data is then for the first.
struct Chain {
  size_t first;
  size_t second;
  std::map<std::string, std::string> output_for_input;
  /// Set if the models declare no wiring, as those of other tools do not. It says what was guessed.
  std::string warning;

  /// Nothing if the models do not fit so, or if `data` has the second's inputs itself.
  static std::optional<Chain> find(const std::vector<ModelPtr>& models, const fs::path& data);

  /// Adds its wiring to what the judge is told.
  void describe(Reference& reference) const;
  /// What the first model gives the second, for each sample.
  Samples passed_on(const Model& first_model, const Samples& samples) const;
};

}  // namespace snugfit
