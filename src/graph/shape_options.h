#pragma once

#include <string>
#include <vector>

#include "base/shape.h"

namespace snugfit {

/// What --shape says of one axis: "128", "128|256", "1..512", or "?", which has no sizes.
struct SizeChoice {
  Shape sizes;  ///< of a range, its two ends; a negative second one is no limit
  bool is_range = false;

  /// Negative if it is left to run time.
  int64_t fixed_size() const { return sizes.size() == 1 ? sizes[0] : -1; }
  std::string text() const;
};

/// "NAME=1x128x3001", where NAME is an input or a dimension's symbol.
struct ShapeOption {
  std::string name;
  std::vector<SizeChoice> axes;

  std::string text() const;
};

std::vector<ShapeOption> parse_shape_options(const std::vector<std::string>& texts);

}  // namespace snugfit
