#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

/// The ways in which clients store a vocabulary.
enum class VocabularyForm : uint8_t {
  JsonList,     ///< ["a", "b"]
  JsonById,     ///< {"0": "a", "1": "b"}
  Lines,        ///< a token, a space and its id on each line
  Base64Lines,  ///< the same, for tokens that are raw bytes
};

/// A recognizer's tokens, by id.
struct Vocabulary {
  std::vector<std::string> tokens;
  /// Whether each token is raw bytes of UTF-8, and ids beyond them are special. Otherwise tokens
  /// are SentencePiece's: U+2581 is a space, <0x41> is a byte, and any other <name> is special.
  bool is_byte_level = false;

  /// Special tokens are left out, and bytes that are not UTF-8 become U+FFFD.
  std::string text_of(std::span<const int64_t> ids) const;
};

/// From a Hugging Face tokenizer.json. A byte-level vocabulary comes without its added tokens.
Vocabulary read_tokenizer_json(std::string_view text);

/// A byte-level vocabulary needs `Base64Lines`, and no other may have it.
std::string vocabulary_text(const Vocabulary& vocabulary, VocabularyForm form);
Vocabulary parse_vocabulary(std::string_view text, VocabularyForm form);

}  // namespace snugfit
