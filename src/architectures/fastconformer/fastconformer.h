#pragma once

#include "architectures/architecture.h"

/// Parakeet CTC, and the encoder of Cohere Transcribe.
namespace snugfit::fastconformer {

std::optional<BuiltModel> build(const Model& checkpoint, const std::vector<ShapeOption>& shapes);

}  // namespace snugfit::fastconformer
