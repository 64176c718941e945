#pragma once

#include "architectures/architecture.h"
#include "base/json.h"

namespace snugfit::fastconformer {

BuiltModel build_parakeet(const Model& checkpoint, const Json& config,
                          const std::vector<ShapeOption>& shapes);
BuiltModel build_cohere(const Model& checkpoint, const Json& config,
                        const std::vector<ShapeOption>& shapes);

}  // namespace snugfit::fastconformer
