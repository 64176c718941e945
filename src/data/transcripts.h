#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace snugfit {

using Words = std::vector<std::string>;

/// Greedy CTC decoding.
class Transcriber {
 public:
  /// Takes the text of a vocab.json. Throws if that is no plain list or table of tokens.
  explicit Transcriber(std::string_view vocabulary);

  /// Whether these could be a CTC model's scores over the vocabulary.
  bool reads(const Tensor& scores) const;
  /// The words of each clip of a batch, one after another. `lengths` has each clip's frames, or is
  /// empty.
  Words words(const Tensor& scores, const Shape& lengths) const;

 private:
  std::vector<std::string> tokens_;
};

}  // namespace snugfit
