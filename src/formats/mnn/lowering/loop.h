#pragma once

#include <functional>

#include "formats/mnn/lowering/site.h"

namespace snugfit::mnn {

/// A loop that runs until it has made `steps` steps or its condition is false.
struct Loop {
  Value steps;
  Value condition;  ///< if there is none, only `steps` ends the loop
  Values carried;
  /// Gets the step, the condition and the carried values. Returns the condition, the carried values
  /// and the values to stack.
  std::function<Values(const Values&)> body;
  /// For each value to stack, the shape that its stack has after no steps.
  Values empty_shapes;
  bool makes_a_step = false;  ///< whether that is certain
};

/// The last carried values, and then the stacks.
Values lower(const Loop& loop, Lowerer& lowerer);

}  // namespace snugfit::mnn
