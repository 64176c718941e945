#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

/// The reasons why a model cannot be converted, which the user gets all at once.
class Refusals {
 public:
  /// `what` names a node, an op or an input. Those of one `kind` and one reason share a line.
  void add(const std::string& kind, const std::string& what, const std::string& reason);
  /// Throws one error that starts with `problem`. Does nothing if there are no refusals.
  void throw_if_any(std::string_view problem) const;

 private:
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> refused_;
};

}  // namespace snugfit
