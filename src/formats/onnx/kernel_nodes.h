#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "formats/onnx/weight_decoder.h"
#include "formats/onnx/weight_forms.h"

namespace snugfit::onnx_format {

/// Adds the nodes that compute a layer straight from its codes.
class KernelNodes {
 public:
  /// Gives the gate for unpacking so many codes to bytes, as `FoldingGates` does.
  using NextGate = std::function<std::string(int64_t weights)>;

  KernelNodes(Graph& graph, Ops ops, NextGate next_gate);

  /// For a layer whose use is a product. The last node gives the layer's result.
  void multiply(const GraphLayer& layer, Form form, WeightDecoder& weight, GraphBuilder& builder);
  static void lstm(const Node& node, WeightDecoder& input_weight, WeightDecoder& state_weight,
                   GraphBuilder& builder);

 private:
  /// Activations as bytes: a row is `peaks * step * (codes - zero)`.
  struct RoundedRows {
    std::string codes;
    std::string zero;
    std::string step;
    std::string peaks;
  };

  static std::string rows_of(const GraphLayer& layer, GraphBuilder& builder);
  const RoundedRows& rounded_rows(const GraphLayer& layer, bool rotates, GraphBuilder& builder);
  std::string integer_product(const GraphLayer& layer, WeightDecoder& weight,
                              GraphBuilder& builder);
  std::string block_product(const GraphLayer& layer, WeightDecoder& weight,
                            GraphBuilder& builder) const;

  Ops ops_;
  NextGate next_gate_;
  std::unordered_map<const Node*, const Body*> bodies_;
  /// By the body that can see them, the input, and whether its channels were moved and rotated.
  std::map<std::tuple<const Body*, std::string, bool, bool>, RoundedRows> rounded_;
};

}  // namespace snugfit::onnx_format
