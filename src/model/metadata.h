#pragma once

#include <map>
#include <string>

#include "model/model.h"

namespace snugfit {

/// The model's metadata that means something in another format. It leaves out the entries that
/// describe how one file stores its tensors.
std::map<std::string, std::string> portable_metadata(const Model& model);

}  // namespace snugfit
