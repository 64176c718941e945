#pragma once

#include "architectures/architecture.h"
#include "base/json.h"

namespace snugfit::fastconformer {

/// With a CTC head, or as a transducer.
BuiltModel build_parakeet(const Model& checkpoint, const Json& config, const BuildRequest& request);
BuiltModel build_cohere(const Model& checkpoint, const Json& config, const BuildRequest& request);

}  // namespace snugfit::fastconformer
