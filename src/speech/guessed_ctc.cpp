#include "speech/guessed_ctc.h"

#include <algorithm>

#include "base/strided.h"
#include "base/text.h"
#include "speech/decoding.h"

namespace snugfit {

Vocabulary as_sentencepiece(Vocabulary vocabulary) {
  for (std::string& token : vocabulary.tokens) {
    std::ranges::replace(token, '|', ' ');
    if (token.size() > 2 && token.starts_with('[') && token.ends_with(']'))
      token = "<" + lowercase(token.substr(1, token.size() - 2)) + ">";
  }
  return vocabulary;
}

bool could_be_ctc_scores(const Tensor& scores, const Vocabulary& vocabulary) {
  const bool lists_blank = std::ranges::any_of(vocabulary.tokens, [](const std::string& token) {
    return token == "<pad>" || token == "<blank>" || token == "<blk>";
  });
  const int64_t listed = std::ssize(vocabulary.tokens);
  const int64_t width = scores.rank() >= 2 && is_float(scores.dtype()) ? scores.shape().back() : -1;
  return width == listed + 1 || (width == listed && lists_blank);
}

std::string guessed_ctc_text(const Tensor& scores, const Shape& lengths,
                             const Vocabulary& vocabulary) {
  if (!could_be_ctc_scores(scores, vocabulary) || scores.count() == 0) return {};
  const int64_t width = scores.shape().back();
  // With one entry on the second axis, time comes first.
  const int64_t clips = scores.rank() == 3 && scores.shape()[1] > 1 ? scores.shape()[0] : 1;
  const int64_t frames = scores.count() / width / clips;
  std::string text;
  for (int64_t clip = 0; clip < clips; ++clip) {
    const int64_t used = std::ssize(lengths) == clips ? std::min(lengths[clip], frames) : frames;
    const Tensor rows = strided_view(scores, clip * frames * width, {frames, width}, {width, 1});
    // A blank that the vocabulary lists is special, and so has no text.
    text += vocabulary.text_of(decode_ctc(rows, used, std::ssize(vocabulary.tokens))) + " ";
  }
  return text;
}

}  // namespace snugfit
