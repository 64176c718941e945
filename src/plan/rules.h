#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/paths.h"
#include "codec/scheme.h"
#include "snugfit/options.h"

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

bool is_for_neural_engine(const Options& options);
/// Under that profile, a scheme whose blocks are only its default gets a scale for each channel.
Scheme scheme_for(std::string_view text, const Options& options);

/// The recipe's, and then those of `scheme` and `set`, which override them.
Rules rules_from(const Options& options);

}  // namespace snugfit
