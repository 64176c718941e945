#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace snugfit {

/// Why an op of an fp16 graph stays in fp32.
enum class Float32Reason : uint8_t {
  // These follow from the graph's structure.
  Angle,
  SmallValues,
  FrontEnd,
  DividedProduct,
  IntegerArithmetic,
  LongSum,
  WideConstant,
  NoFloat16Form,
  Requested,
  // A trial run finds these.
  Overflow,
  Underflow,
  LostDigits,
};

/// By the first output of each op.
using Float32Reasons = std::map<std::string, Float32Reason>;

}  // namespace snugfit
