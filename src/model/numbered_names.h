#pragma once

#include <string>
#include <string_view>

/// A lowering may hold one constant in several forms, as for the two directions of an LSTM. Each
/// form but the first then has a number after the constant's name.
namespace snugfit {

inline std::string numbered_name(std::string_view name, std::string_view number) {
  return std::string(name).append("#").append(number);
}

inline std::string_view unnumbered_name(std::string_view name) {
  return name.substr(0, name.rfind('#'));
}

}  // namespace snugfit
