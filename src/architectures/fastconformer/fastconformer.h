#pragma once

#include "architectures/architecture.h"

/// Parakeet CTC, and the encoder of Cohere Transcribe.
namespace snugfit::fastconformer {

std::optional<BuiltModel> build(const Model& checkpoint, const std::vector<std::string>& shapes);

}  // namespace snugfit::fastconformer
