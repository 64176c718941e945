#include "model/vocabulary.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace snugfit {
namespace {

constexpr std::string_view kSpaceMark = "\xE2\x96\x81";
constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// An empty token is "=", as in tiktoken's files, so that its line still has two fields.
std::string to_base64(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i)
      bits = bits << 8 | (i < group.size() ? static_cast<uint8_t>(group[i]) : 0);
    for (size_t i = 0; i < 4; ++i)
      text += i <= group.size() ? kBase64[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text.empty() ? "=" : text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    const size_t value = kBase64.find(letter);
    if (value == std::string_view::npos) fail("the token \"{}\" is not base64", text);
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

/// GPT-2's vocabularies spell each unprintable byte as one of the characters from U+0100 on.
std::string bytes_of_printable(std::string_view token) {
  static const std::string unprintable = [] {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte)
      if (byte <= 0x20 || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD)
        bytes += static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  for (size_t at = 0; at < token.size(); ++at) {
    size_t code = static_cast<uint8_t>(token[at]);
    if (code >= 0x80 && at + 1 < token.size()) code = (code & 0x3F) << 6 | (token[++at] & 0x3F);
    if (code >= 256 + unprintable.size()) fail("the token \"{}\" spells no bytes", token);
    bytes += code < 256 ? static_cast<char>(code) : unprintable[code - 256];
  }
  return bytes;
}

std::string text_of_piece(std::string piece) {
  if (uint8_t byte = 0; piece.size() == 6 && piece.starts_with("<0x") &&
                        std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5])
    return {static_cast<char>(byte)};
  if (piece.size() > 2 && piece.starts_with('<') && piece.ends_with('>')) return {};
  for (size_t at = piece.find(kSpaceMark); at != std::string::npos; at = piece.find(kSpaceMark, at))
    piece.replace(at, kSpaceMark.size(), " ");
  return piece;
}

std::vector<std::string> in_order(std::map<int64_t, std::string> by_id) {
  std::vector<std::string> tokens;
  for (auto& [id, token] : by_id) {
    if (id != std::ssize(tokens)) fail("has no token {}, though it has {}", tokens.size(), id);
    tokens.push_back(std::move(token));
  }
  if (tokens.empty()) fail("holds no tokens");
  return tokens;
}

int64_t id_from(const SortedJson& value) {
  if (!value.is_number_integer()) fail("a token's id must be a whole number");
  return value.get<int64_t>();
}

/// Takes a list of tokens, a list of pairs of a token and its score, tokens to ids, or ids to
/// tokens.
std::map<int64_t, std::string> tokens_by_id(const SortedJson& listed) {
  std::map<int64_t, std::string> by_id;
  for (const auto& [key, value] : listed.items()) {
    if (listed.is_array())
      by_id.emplace(by_id.size(), (value.is_array() ? value.at(0) : value).get<std::string>());
    else if (value.is_string())
      by_id.emplace(parse_integer(key).value_or(-1), value.get<std::string>());
    else
      by_id.emplace(id_from(value), key);
  }
  return by_id;
}

bool decodes_bytes(const SortedJson& decoder) {
  return decoder.is_object() &&
         (decoder.value("type", "") == "ByteLevel" ||
          std::ranges::any_of(decoder.value("decoders", SortedJson::array()), decodes_bytes));
}

}  // namespace

std::string Vocabulary::text_of(std::span<const int64_t> ids) const {
  std::string text;
  for (const int64_t id : ids)
    if (id >= 0 && id < std::ssize(tokens))
      text += is_byte_level ? tokens[id] : text_of_piece(tokens[id]);
  // Writing it as JSON replaces what is not UTF-8.
  return parse_json(json_text(Json(trimmed(text)))).get<std::string>();
}

Vocabulary read_tokenizer_json(std::string_view text) {
  const SortedJson tokenizer = parse_sorted_json(text);
  return reading_json("it", [&] {
    const bool is_byte_level = decodes_bytes(tokenizer.value("decoder", SortedJson()));
    std::map<int64_t, std::string> by_id = tokens_by_id(tokenizer.at("model").at("vocab"));
    std::map<int64_t, std::string> added;
    for (const SortedJson& token : tokenizer.value("added_tokens", SortedJson::array()))
      added.emplace(id_from(token.at("id")), token.at("content").get<std::string>());
    if (is_byte_level) {
      while (!by_id.empty() && added.contains(by_id.rbegin()->first))
        by_id.erase(by_id.rbegin()->first);
      for (auto& [id, token] : by_id) token = added.contains(id) ? "" : bytes_of_printable(token);
    } else {
      by_id.merge(added);
    }
    return Vocabulary{in_order(std::move(by_id)), is_byte_level};
  });
}

std::string vocabulary_text(const Vocabulary& vocabulary, VocabularyForm form) {
  if (vocabulary.is_byte_level != (form == VocabularyForm::Base64Lines))
    fail("its tokenizer is {}byte-level, which this layout cannot hold",
         vocabulary.is_byte_level ? "" : "not ");
  if (form == VocabularyForm::JsonList) return json_text(Json(vocabulary.tokens), 0) + "\n";
  std::vector<std::string> lines;
  for (const std::string& token : vocabulary.tokens) {
    const size_t id = lines.size();
    if (form == VocabularyForm::Lines && token.find_first_of("\r\n") != std::string::npos)
      fail("token {} holds a line break, so it cannot be listed on a line", id);
    if (form == VocabularyForm::JsonById)
      lines.push_back(fmt::format("\"{}\": {}", id, json_text(Json(token))));
    else
      lines.push_back(
          fmt::format("{} {}", vocabulary.is_byte_level ? to_base64(token) : token, id));
  }
  return form == VocabularyForm::JsonById ? fmt::format("{{\n{}\n}}\n", fmt::join(lines, ",\n"))
                                          : fmt::format("{}\n", fmt::join(lines, "\n"));
}

Vocabulary parse_vocabulary(std::string_view text, VocabularyForm form) {
  if (form == VocabularyForm::JsonList || form == VocabularyForm::JsonById)
    return {in_order(reading_json("it", [&] { return tokens_by_id(parse_sorted_json(text)); }))};
  const bool is_byte_level = form == VocabularyForm::Base64Lines;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::map<int64_t, std::string> by_id;
  for (std::string_view line : split(text, '\n')) {
    if (trimmed(line).empty()) continue;
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    const size_t gap = line.find_last_of(" \t");
    const std::optional<int64_t> id = parse_integer(line.substr(gap + 1));
    if (gap == std::string_view::npos || !id) fail("the line \"{}\" is no token and id", line);
    const std::string_view token = line.substr(0, gap);
    by_id.emplace(*id, is_byte_level ? from_base64(token) : std::string(token));
  }
  return {in_order(std::move(by_id)), is_byte_level};
}

}  // namespace snugfit
