#include "graph/shape_options.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace snugfit {
namespace {

int64_t parse_count(std::string_view text) {
  const std::optional<int64_t> size = parse_integer(trimmed(text));
  if (!size || *size < 0)
    fail("\"{}\" is not a size; write the shape as 1x128x3001", trimmed(text));
  return *size;
}

SizeChoice parse_choice(std::string_view text) {
  SizeChoice choice;
  if (trimmed(text) == "?") return choice;
  if (const size_t dots = text.find(".."); dots != std::string_view::npos) {
    choice = {{parse_count(text.substr(0, dots)), parse_count(text.substr(dots + 2))}, true};
    if (choice.sizes[0] > choice.sizes[1]) fail("the range {} is empty", choice.text());
    return choice.sizes[0] == choice.sizes[1] ? SizeChoice{{choice.sizes[0]}} : choice;
  }
  for (const std::string_view word : split(text, '|'))
    if (const int64_t size = parse_count(word); std::ranges::count(choice.sizes, size) == 0)
      choice.sizes.push_back(size);
  return choice;
}

}  // namespace

std::string SizeChoice::text() const {
  if (is_range && sizes[1] < 0) return fmt::format("{}..", sizes[0]);
  return sizes.empty() ? "?" : fmt::to_string(fmt::join(sizes, is_range ? ".." : "|"));
}

std::string ShapeOption::text() const {
  std::vector<std::string> sizes;
  for (const SizeChoice& axis : axes) sizes.push_back(axis.text());
  return fmt::format("{}={}", name, fmt::join(sizes, "x"));
}

std::vector<ShapeOption> parse_shape_options(const std::vector<std::string>& texts) {
  std::vector<ShapeOption> options;
  for (const std::string& text : texts) {
    in_context("--shape " + text, [&] {
      const size_t equals = text.rfind('=');
      if (equals == std::string::npos) fail("write it as NAME=1x128x3001");
      ShapeOption& option =
          options.emplace_back(ShapeOption{std::string(trimmed(text.substr(0, equals)))});
      std::string spelt = lowercase(text.substr(equals + 1));
      std::ranges::replace(spelt, ',', 'x');
      for (const std::string_view word : split(spelt, 'x'))
        option.axes.push_back(parse_choice(word));
    });
  }
  return options;
}

}  // namespace snugfit
