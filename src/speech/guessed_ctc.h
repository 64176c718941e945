#pragma once

#include <string>

#include "base/tensor.h"
#include "model/vocabulary.h"

/// For a CTC model that declares nothing, and has only a vocabulary beside it.
namespace snugfit {

/// Whether these could be a CTC model's scores over the vocabulary.
bool could_be_ctc_scores(const Tensor& scores, const Vocabulary& vocabulary);

/// The text of each clip of a batch, one after another. `lengths` has each clip's frames, or is
/// empty.
std::string guessed_ctc_text(const Tensor& scores, const Shape& lengths,
                             const Vocabulary& vocabulary);

/// With wav2vec2's tokens as SentencePiece would spell them: "|" is a space, and "[PAD]" is
/// special.
Vocabulary as_sentencepiece(Vocabulary vocabulary);

}  // namespace snugfit
