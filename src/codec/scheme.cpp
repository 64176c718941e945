#include "codec/scheme.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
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

std::optional<int64_t> number_after(std::string_view prefix, std::string_view word, int64_t least,
                                    int64_t most = INT32_MAX) {
  if (!word.starts_with(prefix)) return std::nullopt;
  const auto number = parse_integer(word.substr(prefix.size()));
  return number && *number >= least && *number <= most ? number : std::nullopt;
}

std::optional<Scheme> parse_base(std::string_view word) {
  if (word == "float32") return Scheme{Method::Float, 32};
  if (word == "float16") return Scheme{Method::Float, 16};
  if (word == "bfloat16") return kBFloat16;
  if (word == "ternary") return Scheme{Method::Ternary, 2};
  if (word == "int8") return Scheme{Method::Affine, 8, Grouping::Channel};
  if (const auto bits = number_after("int", word, 2, 7))
    return Scheme{Method::Affine, static_cast<int>(*bits), Grouping::Block, kDefaultBlock};
  if (const auto bits = number_after("lut", word, 1, 8))
    return Scheme{Method::Palette, static_cast<int>(*bits)};
  return std::nullopt;
}

bool apply_suffix(std::string_view word, Scheme& scheme, int& groupings) {
  const auto group = [&](Grouping grouping, int64_t size) {
    scheme.grouping = grouping;
    scheme.group_size = size;
    return ++groupings == 1;
  };
  if (scheme.method == Method::Float) return false;
  if (word == "tensor") return group(Grouping::Tensor, 0);
  if (scheme.method == Method::Palette) {
    if (const auto size = number_after("g", word, 1)) return group(Grouping::Channels, *size);
    scheme.channel_scales = true;
    return word == "scaled";
  }
  if (word == "channel") return group(Grouping::Channel, 0);
  if (const auto size = number_after("b", word, 1)) return group(Grouping::Block, *size);
  scheme.asymmetric = true;
  return word == "asym" && scheme.method == Method::Affine;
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
  std::vector<std::string> bases{"float32", "float16", "bfloat16", "fp32", "fp16", "ternary"};
  for (int bits = 1; bits <= 8; ++bits)
    for (const char* method : {"int", "lut"}) bases.push_back(fmt::format("{}{}", method, bits));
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
        "-asym), lut1 to lut8 (-g16; -scaled) or ternary (-b64 or -channel)",
        text, suggestion_for(lower));
  return *scheme;
}

bool names_group_size(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  return std::ranges::any_of(split(lower, '-'), [](std::string_view word) {
    return number_after("b", word, 1) || number_after("g", word, 1);
  });
}

std::string format_as(const Scheme& scheme) {
  if (scheme == kBFloat16) return "bfloat16";
  if (scheme.method == Method::Float) return fmt::format("float{}", scheme.bits);
  const bool affine = scheme.method == Method::Affine;
  std::string text = scheme.method == Method::Ternary
                         ? "ternary"
                         : fmt::format("{}{}", affine ? "int" : "lut", scheme.bits);
  if (scheme.grouping == Grouping::Block) text += fmt::format("-b{}", scheme.group_size);
  if (scheme.grouping == Grouping::Channels) text += fmt::format("-g{}", scheme.group_size);
  if (scheme.grouping == Grouping::Channel && scheme.bits != 8) text += "-channel";
  if (scheme.grouping == Grouping::Tensor && affine) text += "-tensor";
  if (scheme.asymmetric) text += "-asym";
  if (scheme.channel_scales) text += "-scaled";
  return text;
}

}  // namespace snugfit
