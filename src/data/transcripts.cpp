#include "data/transcripts.h"

#include <algorithm>

#include "base/cast.h"
#include "base/json.h"
#include "base/text.h"

namespace snugfit {
namespace {

/// A list of tokens, tokens to ids, or ids to tokens.
Words tokens_of(const SortedJson& vocabulary) {
  if (vocabulary.is_array()) return vocabulary.get<Words>();
  Words tokens(vocabulary.size());
  for (const auto& item : vocabulary.items()) {
    const bool by_id = item.value().is_string();
    const int64_t id = by_id ? parse_integer(item.key()).value_or(-1) : item.value().get<int64_t>();
    if (id < 0 || id >= std::ssize(tokens))
      fail("its ids do not run from 0 to {}", tokens.size() - 1);
    tokens[id] = by_id ? item.value().get<std::string>() : item.key();
  }
  return tokens;
}

bool is_special(const std::string& token) {
  return token.size() > 2 && (token.starts_with('<') || token.starts_with('[')) &&
         (token.ends_with('>') || token.ends_with(']'));
}

Words split_words(std::string text) {
  for (const std::string_view mark :
       {"\xE2\x96\x81", "|"})  // SentencePiece's and wav2vec2's spaces
    for (size_t at = text.find(mark); at != std::string::npos; at = text.find(mark, at))
      text.replace(at, mark.size(), " ");
  Words words;
  for (const std::string_view word : split(text, ' '))
    if (!word.empty()) words.emplace_back(word);
  return words;
}

}  // namespace

Transcriber::Transcriber(std::string_view vocabulary)
    : tokens_(reading_json("it", [&] { return tokens_of(parse_sorted_json(vocabulary)); })) {}

bool Transcriber::reads(const Tensor& scores) const {
  const bool lists_blank = std::ranges::any_of(tokens_, [](const std::string& token) {
    return token == "<pad>" || token == "[PAD]" || token == "<blank>" || token == "<blk>";
  });
  const int64_t width = scores.rank() >= 2 && is_float(scores.dtype()) ? scores.shape().back() : -1;
  return width == std::ssize(tokens_) + 1 || (width == std::ssize(tokens_) && lists_blank);
}

Words Transcriber::words(const Tensor& scores, const Shape& lengths) const {
  if (!reads(scores) || scores.count() == 0) return {};
  const std::vector<float> values = to_floats(scores);
  const int64_t width = scores.shape().back();
  // With one entry on the second axis, time comes first.
  const int64_t clips = scores.rank() == 3 && scores.shape()[1] > 1 ? scores.shape()[0] : 1;
  const int64_t frames = scores.count() / width / clips;
  std::string text;
  for (int64_t clip = 0; clip < clips; ++clip, text += ' ') {
    const int64_t used = std::ssize(lengths) == clips ? std::min(lengths[clip], frames) : frames;
    for (int64_t frame = 0, previous = -1; frame < used; ++frame) {
      const auto row = std::span(values).subspan((clip * frames + frame) * width, width);
      const int64_t id = std::ranges::max_element(row) - row.begin();
      if (std::exchange(previous, id) != id && id < std::ssize(tokens_) && !is_special(tokens_[id]))
        text += tokens_[id];
    }
  }
  return split_words(text);
}

}  // namespace snugfit
