#pragma once

#include <onnx/defs/shape_inference.h>

#include <string>

#include "graph/graph.h"

/// Where libonnx's inference falls short of what ONNX Runtime does.
namespace snugfit::onnx_format {

/// Corrects the sizes that libonnx has just inferred for one standard op.
void use_runtime_sizes(const std::string& op, ::onnx::InferenceContext& context);

/// In place of libonnx's inference, which does not broadcast and trusts the equation.
void infer_einsum(::onnx::InferenceContext& context);

/// libonnx infers nothing through an op of another domain. This gives a type to each value that
/// must have the same type as another operand of some standard op. Says whether it gave any.
bool complete_element_types(Graph& graph);

}  // namespace snugfit::onnx_format
