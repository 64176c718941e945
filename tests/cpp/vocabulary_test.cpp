#include "model/vocabulary.h"

#include <gtest/gtest.h>

#include <vector>

#include "snugfit/error.h"

namespace snugfit {
namespace {

std::string text_of_all(const Vocabulary& vocabulary, const std::vector<int64_t>& ids) {
  return vocabulary.text_of(ids);
}

TEST(Vocabulary, JoinsPiecesAndBytesAndDropsSpecialTokens) {
  const Vocabulary pieces{{"<unk>", "▁ku", "<0xC5>", "<0x88>", "▁<", "<|en|>"}};
  EXPECT_EQ(text_of_all(pieces, {5, 1, 2, 3, 0, 4, 99}), "kuň <");
  EXPECT_EQ(text_of_all(pieces, {1, 2}), "ku\uFFFD");
}

TEST(Vocabulary, ReadsByteLevelTokensWithoutTheAddedOnes) {
  const Vocabulary bytes = read_tokenizer_json(R"({
    "decoder": {"type": "ByteLevel"},
    "added_tokens": [{"id": 0, "content": "<s>"}, {"id": 4, "content": "</s>"}],
    "model": {"vocab": {"<s>": 0, "Ġku": 1, "Å": 2, "Ī": 3, "</s>": 4}}})");
  EXPECT_EQ(bytes.tokens, (std::vector<std::string>{"", " ku", "\xC5", "\x88"}));
  EXPECT_EQ(vocabulary_text(bytes, VocabularyForm::Base64Lines), "= 0\nIGt1 1\nxQ== 2\niA== 3\n");
  EXPECT_EQ(
      parse_vocabulary("= 0\r\nIGt1 1\r\nxQ== 2\r\niA== 3", VocabularyForm::Base64Lines).tokens,
      bytes.tokens);
  EXPECT_EQ(text_of_all(bytes, {0, 1, 2, 3, 4}), "kuň");
}

TEST(Vocabulary, ReadsBackEachFormAndRefusesGaps) {
  const Vocabulary pieces{{"a b", " ", "\"", "7", "▁é"}};
  for (const auto form :
       {VocabularyForm::JsonList, VocabularyForm::JsonById, VocabularyForm::Lines})
    EXPECT_EQ(parse_vocabulary(vocabulary_text(pieces, form), form).tokens, pieces.tokens);
  EXPECT_THROW(parse_vocabulary("a 0\nb 2\n", VocabularyForm::Lines), Error);
  EXPECT_THROW(parse_vocabulary(R"({"a": 0.5})", VocabularyForm::JsonById), Error);
  EXPECT_THROW(parse_vocabulary("a\n", VocabularyForm::Lines), Error);
}

}  // namespace
}  // namespace snugfit
