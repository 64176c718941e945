#include "optimize/rules.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/mapped_file.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "optimize/toml.h"

namespace snugfit {
namespace {

constexpr int64_t kRecipeVersion = 1;

void require_keys(const toml::table& table, const std::vector<std::string>& known) {
  for (const auto& [key, value] : table)
    if (std::ranges::count(known, key.str()) == 0)
      fail("line {}: unknown key \"{}\"{}; the keys here are {}", key.source().begin.line,
           key.str(), did_you_mean(key.str(), known), fmt::join(known, ", "));
}

std::string text_field(const toml::table& table, std::string_view key) {
  const std::optional<std::string> text = table[key].value<std::string>();
  if (!text)
    fail("line {}: \"{}\" must be given, as a quoted string", table.source().begin.line, key);
  return *text;
}

/// toml++ recurses for each part of a dotted key.
void require_shallow(std::string_view text) {
  limits::require_at_most(limits::kHeaderBytes, text.size(), "bytes");
  size_t parts = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == '\n') parts = 0;
    if (text[i] == '.' && text[i - 1] != '.')
      limits::require_at_most(limits::kNesting, ++parts, "dotted parts in a line");
  }
}

Rules parse_recipe(const fs::path& path, bool for_neural_engine) {
  const MappedFile file(path);
  require_shallow(text_of(file.span()));
  toml::table recipe;
  try {
    recipe = toml::parse(text_of(file.span()));
  } catch (const toml::parse_error& error) {
    fail("line {}: {}", error.source().begin.line, error.description());
  }
  if (recipe.contains("version") && recipe["version"].value<int64_t>() != kRecipeVersion)
    fail(
        "is not a recipe of version {0}, which is what this release reads (version = {0}, "
        "unquoted)",
        kRecipeVersion);
  require_keys(recipe, {"version", "scheme", "rule"});
  Rules rules;
  if (recipe.contains("scheme"))
    rules.scheme = scheme_for(text_field(recipe, "scheme"), for_neural_engine);
  if (recipe.contains("rule")) {
    if (!recipe["rule"].is_array_of_tables())
      fail("write each rule as a [[rule]] table with match and scheme");
    for (const toml::node& node : *recipe["rule"].as_array()) {
      const toml::table& rule = *node.as_table();
      require_keys(rule, {"match", "scheme"});
      const std::string pattern = text_field(rule, "match");
      rules.rules.push_back(make_rule(pattern, text_field(rule, "scheme"),
                                      fmt::format("the rule \"{}\" in line {} of {}", pattern,
                                                  rule.source().begin.line, path.string()),
                                      for_neural_engine));
    }
  }
  if (!rules.scheme && rules.rules.empty()) fail("has no scheme and no rule");
  return rules;
}

}  // namespace

bool Rule::matches(const std::string& tensor, const std::vector<std::string>& model_names) const {
  if (matches_glob(pattern, tensor)) return true;
  const size_t slash = pattern.find('/');
  return slash != std::string::npos && matches_glob(pattern.substr(slash + 1), tensor) &&
         std::ranges::any_of(model_names, [&](const std::string& name) {
           return matches_glob(pattern.substr(0, slash), name);
         });
}

bool Rule::names(const std::string& tensor) const {
  return pattern == tensor || pattern.ends_with("/" + tensor);
}

Scheme scheme_for(std::string_view text, bool for_neural_engine) {
  Scheme scheme = parse_scheme(text);
  if (!for_neural_engine || scheme.grouping != Grouping::Block) return scheme;
  scheme.grouping = Grouping::Channel;
  scheme.group_size = 0;
  if (names_group_size(text))
    fail("{} has blocks, which --profile neural-engine excludes; use {} or a palette", text,
         scheme);
  return scheme;
}

Rule make_rule(std::string_view pattern, std::string_view scheme, std::string origin,
               bool for_neural_engine) {
  return in_context(origin, [&] {
    const Scheme parsed = scheme_for(scheme, for_neural_engine);
    return Rule{std::string(pattern), parsed, names_group_size(scheme), lowercase(trimmed(scheme)),
                origin};
  });
}

Rules read_recipe(const fs::path& path, bool for_neural_engine) {
  return in_context(path.native(), [&] { return parse_recipe(path, for_neural_engine); });
}

}  // namespace snugfit
