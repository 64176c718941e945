#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

/// Rows of text in aligned columns.
class Table {
 public:
  /// `alignment` has an 'l' or an 'r' for each column.
  Table(std::string_view alignment, std::vector<std::string> header);

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  std::string text() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace snugfit
