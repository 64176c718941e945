#pragma once

#include "formats/onnx/messages.h"

namespace snugfit::onnx_format {

/// Replaces each call of a local function by its body. Throws if the functions call themselves,
/// or would make more of the model than the limits allow.
void inline_functions(::onnx::ModelProto& model);

}  // namespace snugfit::onnx_format
