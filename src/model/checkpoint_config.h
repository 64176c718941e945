#pragma once

#include "base/json.h"
#include "model/model.h"

namespace snugfit {

/// Python writes NaN and Infinity into JSON, as for a loss that was never measured or a limit that
/// is not set. They become null.
std::string without_python_floats(std::string_view json);

/// The folder that holds a checkpoint's file or its shards. Empty for arrays in memory.
fs::path folder_of(const Model& checkpoint);
/// The config.json beside a checkpoint. Empty if there is none, or if it is no JSON object.
Json config_beside(const Model& checkpoint);

}  // namespace snugfit
