#include "codec/scheme.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "codec/codecs.h"
#include "codec/scheme_names.h"

namespace snugfit {
namespace {

constexpr int64_t kDefaultBlock = 32;

using Alias = std::pair<std::string_view, std::string_view>;
constexpr auto kVariants = std::to_array<Alias>({{"int8_linear", "int8-asym"},
                                                 {"int4_linear", "int4"},
                                                 {"6bit_palettize", "lut6"},
                                                 {"4bit_palettize", "lut4"}});
constexpr auto kShortForms =
    std::to_array<Alias>({{"fp32", "float32"}, {"fp16", "float16"}, {"bf16", "bfloat16"}});

std::string_view unaliased(std::string_view name) {
  for (const auto& [alias, scheme] : kVariants)
    if (name == alias) return scheme;
  for (const auto& [alias, scheme] : kShortForms)
    if (name == alias) return scheme;
  return name;
}

std::optional<int64_t> number_after(std::string_view prefix, std::string_view word) {
  if (!word.starts_with(prefix)) return std::nullopt;
  const auto number = parse_integer(word.substr(prefix.size()));
  return number && *number >= 1 && *number <= INT32_MAX ? number : std::nullopt;
}

/// The scheme with no suffix. Eight bits have little need of blocks.
Scheme base_scheme(const CodecRow& row, int bits) {
  if (row.grouping != Grouping::Block) return {row.method, bits, row.grouping};
  return bits == 8 ? Scheme{row.method, bits, Grouping::Channel}
                   : Scheme{row.method, bits, Grouping::Block, kDefaultBlock};
}

std::string base_name(const CodecRow& row, int bits) {
  return std::string(row.name) + (row.least_bits < row.most_bits ? fmt::to_string(bits) : "");
}

std::map<std::string, Scheme, std::less<>> base_schemes() {
  std::map<std::string, Scheme, std::less<>> schemes{
      {"float32", kFloat32}, {"float16", kFloat16}, {"bfloat16", kBFloat16}};
  for (const CodecRow& row : codec_table())
    for (int bits = row.least_bits; bits <= row.most_bits; ++bits)
      schemes[base_name(row, bits)] = base_scheme(row, bits);
  return schemes;
}

std::optional<Scheme> parse_base(std::string_view word) {
  static const auto schemes = base_schemes();
  const auto found = schemes.find(word);
  return found != schemes.end() ? std::optional(found->second) : std::nullopt;
}

bool apply_suffix(std::string_view word, Scheme& scheme, int& groupings) {
  const auto group = [&](Grouping grouping, int64_t size) {
    scheme.grouping = grouping;
    scheme.group_size = size;
    return ++groupings == 1;
  };
  if (scheme.is_float()) return false;
  if (word == "tensor") return group(Grouping::Tensor, 0);
  if (scheme.has_palettes()) {
    if (const auto size = number_after("g", word)) return group(Grouping::Channels, *size);
    if (const auto size = number_after("b", word))
      return group(Grouping::Block, *size) && !scheme.channel_scales;
    scheme.channel_scales = true;
    return word == "scaled" && scheme.grouping != Grouping::Block;
  }
  if (word == "channel") return group(Grouping::Channel, 0);
  if (const auto size = number_after("b", word)) return group(Grouping::Block, *size);
  scheme.asymmetric = true;
  return word == "asym" && scheme.is_integer();
}

std::optional<Scheme> parse_words(std::string_view text) {
  const std::vector<std::string_view> words = split(unaliased(text), '-');
  std::optional<Scheme> scheme = parse_base(words.front());
  int groupings = 0;
  for (size_t i = 1; scheme && i < words.size(); ++i)
    if (!apply_suffix(words[i], *scheme, groupings)) scheme.reset();
  return scheme;
}

std::string digits_of(std::string text) {
  std::erase_if(text, [](char c) { return c < '0' || c > '9'; });
  return text;
}

/// A number is never a slip, so "int16" is not taken for "int6".
std::string suggestion_for(const std::string& text) {
  std::string dashed = text;
  std::ranges::replace(dashed, '_', '-');
  if (parse_words(dashed)) return did_you_mean(text, {dashed});
  std::vector<std::string> bases{"fp32", "fp16"};
  for (const auto& [name, scheme] : base_schemes()) bases.push_back(name);
  std::vector<std::string> known = variant_names();
  for (const std::string& base : bases)
    for (const char* group : {"", "-channel", "-tensor", "-b16", "-b32", "-b64", "-b128", "-g16"})
      for (const char* last : {"", "-asym", "-scaled"}) known.push_back(base + group + last);
  std::erase_if(known, [&](const std::string& name) {
    return digits_of(name) != digits_of(text) || !parse_words(name);
  });
  return did_you_mean(text, known);
}

}  // namespace

std::vector<std::string> variant_names() {
  std::vector<std::string> names;
  for (const auto& [name, scheme] : kVariants) names.emplace_back(name);
  return names;
}

bool is_scheme_alias(std::string_view name) { return unaliased(name) != name; }

Scheme parse_scheme(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  const std::optional<Scheme> scheme = parse_words(lower);
  if (!scheme)
    fail(
        "\"{}\" is not a scheme{}; use float32, float16, bfloat16, int2 to int8 (-b64, -channel or "
        "-tensor; "
        "-asym), lut1 to lut8 (-g16; -scaled; or -b32) or ternary (-b64 or -channel)",
        text, suggestion_for(lower));
  return *scheme;
}

bool names_group_size(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  return std::ranges::any_of(split(lower, '-'), [](std::string_view word) {
    return number_after("b", word) || number_after("g", word);
  });
}

std::string format_as(const Scheme& scheme) {
  if (scheme == kBFloat16) return "bfloat16";
  if (scheme.is_float()) return fmt::format("float{}", scheme.bits);
  std::string text = base_name(row_of(scheme), scheme.bits);
  const bool is_usual = scheme.grouping == base_scheme(row_of(scheme), scheme.bits).grouping;
  if (scheme.grouping == Grouping::Block) text += fmt::format("-b{}", scheme.group_size);
  if (scheme.grouping == Grouping::Channels) text += fmt::format("-g{}", scheme.group_size);
  if (scheme.grouping == Grouping::Channel && !is_usual) text += "-channel";
  if (scheme.grouping == Grouping::Tensor && !is_usual) text += "-tensor";
  if (scheme.asymmetric) text += "-asym";
  if (scheme.channel_scales) text += "-scaled";
  return text;
}

}  // namespace snugfit
