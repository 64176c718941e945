#pragma once

#include "architectures/architecture.h"
#include "base/json.h"

namespace snugfit::whisper {

BuiltModel build(const Model& checkpoint, const Json& config, const BuildRequest& request);

}  // namespace snugfit::whisper
