#pragma once

#include <set>
#include <string>

#include "graph/quantized_operands.h"

/// The forms in which ONNX Runtime's and other tools' quantizers write a model.
namespace snugfit {

/// Whether `dequantize` may find anything.
bool has_quantized_ops(const Graph& graph);

/// Replaces each quantized op by its float op, and returns the weights that those read. A weight
/// becomes a float constant that remembers its codes, and takes their name if it is a matrix that
/// nothing else reads. Activations with fixed scales are still rounded, by QuantizeLinear; those
/// with dynamic scales no longer are. An op whose scales cannot be followed stays.
/// Given `only`, it replaces only the ops that read those weights.
QuantizedWeights dequantize(Graph& graph, const std::set<std::string>* only = nullptr);

/// Whether it is a DequantizeLinear, or the Cast of codes that a Mul then scales. Folding such a
/// node would store a compressed weight as floats.
bool decodes_codes(const Node& node, const Graph& graph, const GraphIndex& index);

/// Quantization-aware training leaves a float weight behind a QuantizeLinear. This stores its codes
/// instead, under its name. Returns the bytes that each such weight took.
std::map<std::string, int64_t> store_fake_quantized_codes(Graph& graph);

}  // namespace snugfit
