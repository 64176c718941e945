#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "model/model.h"

/// What the engine needs of ONNX's messages and of libonnx, in terms of a Graph.
namespace snugfit::onnx_format {

/// A ModelProto whose large constants, listed in `large`, are marked as external.
std::string serialize_skeleton(const Graph& graph, std::vector<NamedTensor>& large);

/// See `GraphTools`.
void infer_types(Graph& graph);
bool expand_definitions(Graph& graph, const std::function<bool(const Node&)>& wanted);

}  // namespace snugfit::onnx_format
