#pragma once

#include <string>
#include <vector>

#include "model/model.h"

namespace snugfit {

/// The weights of a file that may hold more, such as an optimizer's state or a module's code.
class PartialCheckpoint : public Model {
 public:
  /// The names of what writing these weights over the file would destroy.
  std::vector<std::string> rest;
};

}  // namespace snugfit
