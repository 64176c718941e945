#pragma once

#include <map>
#include <string>
#include <vector>

namespace snugfit {

/// A name as Core ML would spell it, by which values of two formats are paired.
std::string as_identifier(std::string_view name);

/// For each of `wanted`, the name that another model has for it. Core ML allows fewer characters.
std::map<std::string, std::string> pair_names(const std::vector<std::string>& wanted,
                                              const std::vector<std::string>& offered);

}  // namespace snugfit
