#pragma once

#include <onnx/onnx_pb.h>

namespace snugfit::onnx_format {

/// Moves each node that comes too early to after the nodes that it depends on, in nested bodies
/// too. ONNX Runtime loads such files, and its own tools write them. Throws on a cycle.
void sort_nodes(::onnx::GraphProto& graph);

}  // namespace snugfit::onnx_format
