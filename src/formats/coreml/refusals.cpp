#include "formats/coreml/refusals.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace snugfit::coreml {

void refuse_all(std::string_view problem,
                const std::map<std::string, std::vector<std::string>>& ops_by_reason) {
  constexpr size_t kMostNames = 5;
  if (ops_by_reason.empty()) return;
  std::string lines;
  for (const auto& [reason, names] : ops_by_reason) {
    const auto shown = std::span(names).first(std::min(kMostNames, names.size()));
    lines += fmt::format("\n  {} (\"{}\"", reason, fmt::join(shown, "\", \""));
    lines +=
        names.size() > kMostNames ? fmt::format(" and {} more)", names.size() - kMostNames) : ")";
  }
  fail("{}:{}", problem, lines);
}

}  // namespace snugfit::coreml
