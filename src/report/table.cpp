#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>

namespace snugfit {

Table::Table(std::string_view alignment, std::vector<std::string> header) : alignment_(alignment) {
  if (!header.empty()) add(std::move(header));
}

std::string Table::text() const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_)
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t characters =
          std::ranges::count_if(row[i], [](char c) { return (c & 0xC0) != 0x80; });
      widths[i] = std::max(widths[i], characters);
    }
  std::string text;
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i)
      text += alignment_[i] == 'r' ? fmt::format("  {:>{}}", row[i], widths[i])
                                   : fmt::format("  {:<{}}", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace snugfit
