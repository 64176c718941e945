#pragma once

#include <stdexcept>

#include "snugfit/export.h"

namespace snugfit {

/// Bad usage, bad input, or a file that could not be written. The message names the cause.
class SNUGFIT_EXPORT Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The work was possible, but its result missed a size or an error limit and was not kept.
class SNUGFIT_EXPORT CheckFailed : public Error {
 public:
  using Error::Error;
};

/// `Monitor::interrupted` asked for a stop.
class SNUGFIT_EXPORT Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

}  // namespace snugfit
