#pragma once

#include <map>
#include <string>

#include "formats/onnx/weight_forms.h"

/// The nodes through which a graph reads its compressed weights. They are ops of any opset from 11
/// on, and the graph's metadata records how to take them out again.
namespace snugfit::onnx_format {

/// By the weight's name. A scheme of floats is a weight narrowed to fp16.
using PackedWeights = std::map<std::string, PackedWeight>;

/// Takes these weights out of the constants. The graph then reads their parts, by name and suffix.
void add_decoding_nodes(Graph& graph, const PackedWeights& weights, const WeightForms& forms);

}  // namespace snugfit::onnx_format
