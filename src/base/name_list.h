#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "base/error.h"

namespace snugfit {

/// "a, b, c and 4 more", for a message.
inline std::string name_list(std::span<const std::string> names, size_t most_shown = 12) {
  const size_t shown = std::min(most_shown, names.size());
  const std::string text = fmt::to_string(fmt::join(names.first(shown), ", "));
  return shown < names.size() ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

}  // namespace snugfit
