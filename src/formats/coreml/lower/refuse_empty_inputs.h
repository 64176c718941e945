#pragma once

#include "formats/coreml/schema.pb.h"

namespace snugfit::coreml {

/// Throws if a flexible input of the model's program may have a size of 0 that reaches a slice,
/// which then fails in Core ML, or a reshape to computed sizes, which
/// takes a 0 to mean "copy a size".
void refuse_empty_inputs(const pb::Model& model);

}  // namespace snugfit::coreml
