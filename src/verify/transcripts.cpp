#include "verify/transcripts.h"

#include <algorithm>

#include "base/cast.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/text.h"

namespace snugfit {
namespace {

using Words = std::vector<std::string>;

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

std::optional<Transcriber> Transcriber::beside(const fs::path& model) {
  const fs::path path = model.parent_path() / "vocab.json";
  if (!fs::is_regular_file(path)) return std::nullopt;
  Transcriber transcriber;
  transcriber.tokens_ = in_context(path.native(), [&] {
    return reading_json(
        "it", [&] { return tokens_of(parse_sorted_json(text_of(MappedFile(path).span()))); });
  });
  return transcriber;
}

std::optional<Words> Transcriber::words(const Sample& outputs) const {
  const bool lists_blank = std::ranges::any_of(tokens_, [](const std::string& token) {
    return token == "<pad>" || token == "[PAD]" || token == "<blank>" || token == "<blk>";
  });
  const Tensor* scores = nullptr;
  std::optional<int64_t> length;
  for (const auto& [name, tensor] : outputs) {
    const int64_t width =
        tensor.rank() >= 2 && is_float(tensor.dtype()) ? tensor.shape().back() : -1;
    if (width == std::ssize(tokens_) + 1 || (width == std::ssize(tokens_) && lists_blank))
      scores = &tensor;
    if (is_integer(tensor.dtype()) && tensor.count() == 1 &&
        lowercase(name).find("len") != std::string::npos)
      length = to_integers(tensor)[0];
  }
  if (scores == nullptr) return std::nullopt;
  const std::vector<float> values = to_floats(*scores);
  const int64_t width = scores->shape().back();
  std::string text;
  int64_t previous = -1;
  for (int64_t frame = 0; frame < std::min(length.value_or(INT64_MAX), scores->count() / width);
       ++frame) {
    const auto row = std::span(values).subspan(frame * width, width);
    const int64_t id = std::ranges::max_element(row) - row.begin();
    if (std::exchange(previous, id) == id || id >= std::ssize(tokens_)) continue;
    const std::string& token = tokens_[id];
    const bool is_special = token.size() > 2 &&
                            (token.starts_with('<') || token.starts_with('[')) &&
                            (token.ends_with('>') || token.ends_with(']'));
    if (!is_special) text += token;
  }
  return split_words(text);
}

void add_word_changes(const Words& reference, const Words& candidate, const std::string& sample,
                      Transcripts& transcripts) {
  const size_t rows = reference.size();
  const size_t columns = candidate.size();
  // The edits that turn each tail of the reference into each tail of the candidate.
  std::vector<std::vector<int>> edits(rows + 1, std::vector<int>(columns + 1));
  for (size_t i = rows + 1; i-- > 0;)
    for (size_t j = columns + 1; j-- > 0;)
      edits[i][j] = i == rows || j == columns
                        ? static_cast<int>(rows - i + columns - j)
                        : std::min({edits[i + 1][j + 1] + (reference[i] == candidate[j] ? 0 : 1),
                                    edits[i + 1][j] + 1, edits[i][j + 1] + 1});
  transcripts.words += std::ssize(reference);
  transcripts.word_errors += edits[0][0];
  transcripts.word_error_rate = static_cast<double>(transcripts.word_errors) /
                                static_cast<double>(std::max<int64_t>(1, transcripts.words));

  constexpr size_t kListed = 200;
  bool in_change = false;
  const auto append = [](std::string& text, const std::string& word) {
    text += (text.empty() ? "" : " ") + word;
  };
  for (size_t i = 0, j = 0; (i < rows || j < columns) && transcripts.changes.size() < kListed;) {
    const bool both = i < rows && j < columns &&
                      edits[i][j] == edits[i + 1][j + 1] + (reference[i] == candidate[j] ? 0 : 1);
    const bool takes_reference = both || (i < rows && edits[i][j] == edits[i + 1][j] + 1);
    const bool differs = !both || reference[i] != candidate[j];
    if (differs && !in_change) transcripts.changes.push_back({sample});
    if (differs && takes_reference) append(transcripts.changes.back().reference, reference[i]);
    if (differs && (both || !takes_reference))
      append(transcripts.changes.back().candidate, candidate[j]);
    in_change = differs;
    i += takes_reference ? 1 : 0;
    j += both || !takes_reference ? 1 : 0;
  }
}

}  // namespace snugfit
