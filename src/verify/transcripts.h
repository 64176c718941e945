#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/runner.h"
#include "snugfit/results.h"

namespace snugfit {

/// Greedy CTC decoding, for a model with a vocab.json beside it.
class Transcriber {
 public:
  /// Nothing if there is no vocabulary.
  static std::optional<Transcriber> beside(const fs::path& model);

  /// Nothing if no output is a CTC model's scores over this vocabulary.
  std::optional<std::vector<std::string>> words(const Sample& outputs) const;

 private:
  std::vector<std::string> tokens_;
};

/// Adds the fewest word edits between the two transcripts of one sample.
void add_word_changes(const std::vector<std::string>& reference,
                      const std::vector<std::string>& candidate, const std::string& sample,
                      Transcripts& transcripts);

}  // namespace snugfit
