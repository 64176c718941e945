#pragma once

#include "formats/coreml/lift/function.h"

namespace snugfit::coreml {

/// The stages of the package's pipeline as one block, with the pipeline's inputs and outputs.
/// Throws if a stage is no ML Program.
Block join_stages(const Package& package, GraphBuilder& builder);

}  // namespace snugfit::coreml
