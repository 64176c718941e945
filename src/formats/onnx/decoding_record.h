#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx/decoding_nodes.h"

namespace snugfit::onnx_format {

/// The name of each node that decodes starts with it.
constexpr std::string_view kDecodingPrefix = "snugfit.decode/";

/// A layer that decoding nodes stand in for.
struct ReplacedNode {
  Node node;  ///< with the names of its weights as its inputs
  /// By the input, the casts and transposes that stood between the weight and the node.
  std::map<size_t, std::vector<Node>> paths;
};

/// Writes into the graph's metadata what `remove_decoding_nodes` needs.
void record_decoding(Graph& graph, const PackedWeights& weights, const WeightForms& forms,
                     const std::vector<ReplacedNode>& replaced);

struct StoredWeights {
  PackedWeights packed;
  std::map<std::string, std::vector<NamedTensor>> parts;
  Ops ops = Ops::Guarded;
  std::set<std::string> exact_inputs;  ///< as in `WeightForms`
};

/// The inverse of `add_decoding_nodes`: each compressed weight becomes a constant again, decoded on
/// demand. A graph that another tool has edited since is left as it is.
StoredWeights remove_decoding_nodes(Graph& graph);

}  // namespace snugfit::onnx_format
