#pragma once

#include <map>
#include <string>
#include <vector>

namespace snugfit {

/// A name as Core ML would spell it, by which values of two formats are paired.
std::string as_identifier(std::string_view name);

template <typename Named>
std::vector<std::string> names_of(const std::vector<Named>& ports) {
  std::vector<std::string> names;
  for (const Named& port : ports) names.push_back(port.name);
  return names;
}

/// For each of `wanted`, the name that another model has for it. Core ML allows fewer characters.
std::map<std::string, std::string> pair_names(const std::vector<std::string>& wanted,
                                              const std::vector<std::string>& offered);

}  // namespace snugfit
