#pragma once

#include <string>

namespace snugfit {

/// A release of an operating system or a runtime, or an opset. It is empty if none is needed.
struct Version {
  int number = 0;  ///< higher for a later release of the same product
  std::string name;

  bool operator<(const Version& other) const {
    return number != other.number ? number < other.number : name < other.name;
  }
  bool operator>(const Version& other) const { return other < *this; }
};

}  // namespace snugfit
