#include "codec/scheme.h"

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace snugfit {
namespace {

constexpr int64_t kDefaultBlock = 32;

std::optional<int64_t> number_after(std::string_view prefix, std::string_view word, int64_t least,
                                    int64_t most = INT32_MAX) {
  if (!word.starts_with(prefix)) return std::nullopt;
  const auto number = parse_integer(word.substr(prefix.size()));
  return number && *number >= least && *number <= most ? number : std::nullopt;
}

std::optional<Scheme> parse_base(std::string_view word) {
  if (word == "float32") return Scheme{Method::Float, 32};
  if (word == "float16") return Scheme{Method::Float, 16};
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

}  // namespace

Scheme parse_scheme(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  const std::vector<std::string_view> words = split(lower, '-');
  std::optional<Scheme> scheme = parse_base(words.front());
  int groupings = 0;
  for (size_t i = 1; scheme && i < words.size(); ++i)
    if (!apply_suffix(words[i], *scheme, groupings)) scheme.reset();
  if (!scheme)
    fail(
        "\"{}\" is not a scheme; use float32, float16, int2 to int8 (-b64, -channel or -tensor; "
        "-asym), lut1 to lut8 (-g16; -scaled) or ternary (-b64 or -channel)",
        text);
  return *scheme;
}

bool names_group_size(std::string_view text) {
  const std::string lower = lowercase(trimmed(text));
  return std::ranges::any_of(split(lower, '-'), [](std::string_view word) {
    return number_after("b", word, 1) || number_after("g", word, 1);
  });
}

std::string format_as(const Scheme& scheme) {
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
