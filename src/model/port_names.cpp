#include "model/port_names.h"

#include <algorithm>
#include <cctype>

namespace snugfit {

std::string as_identifier(std::string_view name) {
  std::string identifier(name.starts_with("var_") ? name.substr(4) : name);
  for (char& c : identifier)
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  return identifier;
}

std::map<std::string, std::string> pair_names(const std::vector<std::string>& wanted,
                                              const std::vector<std::string>& offered) {
  std::map<std::string, std::string> by_identifier;
  for (const std::string& name : offered) by_identifier.emplace(as_identifier(name), name);
  std::map<std::string, std::string> pairs;
  for (const std::string& name : wanted) {
    if (std::ranges::count(offered, name) > 0)
      pairs[name] = name;
    else if (const auto found = by_identifier.find(as_identifier(name));
             found != by_identifier.end())
      pairs[name] = found->second;
  }
  if (pairs.empty() && wanted.size() == 1 && offered.size() == 1) pairs[wanted[0]] = offered[0];
  return pairs;
}

}  // namespace snugfit
