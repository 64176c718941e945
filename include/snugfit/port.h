#pragma once

#include <string>
#include <vector>

namespace snugfit {

/// An input, output or state of a model.
struct Port {
  std::string name;
  std::string dtype;
  /// Each dimension is a number, a symbol, a range ("1..3000"), choices ("128|256") or "?".
  std::vector<std::string> shape;
  std::string function;  ///< empty unless the model has several
};

}  // namespace snugfit
