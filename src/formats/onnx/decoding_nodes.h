#pragma once

#include <map>
#include <string>

#include "formats/onnx/packed_weight.h"
#include "graph/graph.h"

/// The nodes through which a graph reads its compressed weights. They are ops of any opset from 11
/// on, and the graph's metadata records how to take them out again.
namespace snugfit::onnx_format {

/// By the weight's name. A scheme of floats is a weight narrowed to fp16.
using Encodings = std::map<std::string, Encoding>;

/// Named by suffix.
std::vector<Entry> stored_parts(const Encoding& encoding);

/// Takes these weights out of the constants. The graph then reads their parts, by name and suffix.
void add_decoding_nodes(Graph& graph, const Encodings& encodings, bool standard_ops);

struct Decoded {
  Encoding encoding;
  std::vector<NamedTensor> parts;
};

/// The inverse: each compressed weight becomes a constant again, decoded on demand. A graph that
/// another tool has edited since is left as it is.
std::map<std::string, Decoded> remove_decoding_nodes(Graph& graph);

}  // namespace snugfit::onnx_format
