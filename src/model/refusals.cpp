#include "model/refusals.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace snugfit {

void Refusals::add(const std::string& kind, const std::string& what, const std::string& reason) {
  std::vector<std::string>& names = refused_[{kind, reason}];
  if (names.empty() || names.back() != what) names.push_back(what);
}

void Refusals::throw_if_any(std::string_view problem) const {
  constexpr size_t kMostNames = 5;
  std::string lines;
  for (const auto& [key, names] : refused_) {
    const auto shown = std::span(names).first(std::min(names.size(), kMostNames));
    const size_t hidden = names.size() - shown.size();
    lines += fmt::format("\n  {}{}: {}", fmt::join(shown, ", "),
                         hidden > 0 ? fmt::format(" and {} more", hidden) : "", key.second);
  }
  if (!lines.empty()) fail("{}:{}", problem, lines);
}

}  // namespace snugfit
