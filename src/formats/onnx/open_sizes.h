#pragma once

#include "graph/graph.h"

namespace snugfit::onnx_format {

/// The types of the values that have none in the graph, and that have a size which only shape
/// inference can name. ONNX Runtime reuses a value's buffer only for a value of the same shape, and
/// it makes up no such names itself. With them, a transformer's activations take half the memory.
decltype(Graph::types) types_with_named_sizes(const Graph& graph);

}  // namespace snugfit::onnx_format
