#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Infers every type and size from the inputs alone. Exporters declare sizes that hold only for
/// their example input, and later edits leave them stale.
void infer_types_anew(Graph& graph, const GraphTools& tools);
/// The outputs get back what their author declared, where inference found nothing better.
void restore_output_types(Graph& graph, const std::vector<ValueType>& declared);

/// Rewrites the nodes that ONNX Runtime reads in another way than ONNX's shape inference does, into
/// forms on which every reader agrees with the runtime. Pools need the sizes of their inputs.
bool settle_sizes(Graph& graph);
/// Throws if a node is left whose sizes another runtime would compute differently.
void require_settled_sizes(const Graph& graph);

}  // namespace snugfit
