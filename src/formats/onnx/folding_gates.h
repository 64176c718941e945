#pragma once

#include <string>

#include "graph/editing.h"

namespace snugfit::onnx_format {

/// Spreads the decoding of weights over several of ONNX Runtime's passes of constant folding.
///
/// A pass frees its intermediate results only at its end, so decoding everything in one takes
/// several times the memory of the floats. A gate is the value [1], which the runtime can work out
/// only one pass later than the gate before it.
class FoldingGates {
 public:
  /// The number of values that will be decoded. If they are few, there are no gates.
  explicit FoldingGates(int64_t total_weights) : total_(total_weights) {}

  /// The gate for the next weight, which has so many values. Empty for those of the first pass.
  std::string next(int64_t weights, GraphBuilder& builder);

 private:
  void add_gate(GraphBuilder& builder);

  int64_t total_;
  int64_t done_ = 0;
  int pass_ = 0;
  std::string gate_;
};

}  // namespace snugfit::onnx_format
