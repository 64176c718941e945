#pragma once

#include "model/format.h"

/// The namespace `onnx` is libonnx's.
namespace snugfit::onnx_format {

Format format();

}  // namespace snugfit::onnx_format
