#pragma once

#include "base/json.h"
#include "model/model.h"

namespace snugfit {

/// The folder that holds a checkpoint's file or its shards. Empty for arrays in memory.
fs::path folder_of(const Model& checkpoint);
/// The config.json beside a checkpoint. Empty if there is none, or if it is no JSON object.
Json config_beside(const Model& checkpoint);

}  // namespace snugfit
