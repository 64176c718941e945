#pragma once

#include <map>
#include <string>

#include "formats/onnx/decoding_nodes.h"

namespace snugfit::onnx_format {

/// The name of each node that decodes starts with it.
constexpr std::string_view kDecodingPrefix = "snugfit.decode/";

/// An attribute of a replaced node that read its second input through a Transpose.
constexpr std::string_view kTransposedMark = "transposed";

/// Writes into the graph's metadata what `remove_decoding_nodes` needs. `replaced` are the nodes
/// that read weights and that decoding nodes now stand in for.
void record_decoding(Graph& graph, const Encodings& encodings, const std::vector<Node>& replaced);

}  // namespace snugfit::onnx_format
