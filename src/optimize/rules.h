#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/paths.h"
#include "codec/scheme.h"

namespace snugfit {

struct Rule {
  std::string pattern;
  Scheme scheme;
  bool exact_groups = false;  ///< it spells out a block or group size
  std::string spelling;       ///< of the scheme, as it was given
  std::string origin;         ///< for messages: the option or the recipe's line

  /// `model_names` are what the pattern may start with, before a slash.
  bool matches(const std::string& tensor, const std::vector<std::string>& model_names) const;
  /// Whether it names this tensor without wildcards.
  bool names(const std::string& tensor) const;
  /// A bare `*` only sets the scheme of a model's weights, and overrides no protection.
  bool is_catch_all() const {
    return pattern == "*" || (pattern.ends_with("/*") && pattern.find('/') == pattern.size() - 2);
  }
};

/// Which scheme was asked for which tensors.
struct Rules {
  std::optional<Scheme> scheme;  ///< for weights that no rule matches
  std::vector<Rule> rules;       ///< the last that matches wins
};

/// For the Neural Engine, a scheme whose blocks are only its default gets a scale for each channel.
Scheme scheme_for(std::string_view text, bool for_neural_engine);
Rule make_rule(std::string_view pattern, std::string_view scheme, std::string origin,
               bool for_neural_engine);
Rules read_recipe(const fs::path& path, bool for_neural_engine);

}  // namespace snugfit
