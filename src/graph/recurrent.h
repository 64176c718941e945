#pragma once

#include "graph/node_view.h"

namespace snugfit {

/// What an LSTM, GRU or RNN node asks for.
struct Recurrent {
  enum Input : uint8_t {
    kSequence,
    kInputWeights,
    kStateWeights,
    kBias,
    kLengths,
    kFirstState,
    kFirstCell,
    kPeepholes
  };

  /// Throws if the node is of a form that no target takes.
  explicit Recurrent(const NodeView& site);

  int64_t directions() const { return direction == "bidirectional" ? 2 : 1; }
  bool runs_backward(int64_t index) const { return index == 1 || direction == "reverse"; }

  std::string direction;
  bool is_batch_first;
  int64_t gates;
  int64_t width;  ///< of the state, and of each gate
  /// Those of each direction in turn, in lowercase.
  std::vector<std::string> activations;
  bool has_usual_activations = true;
};

/// An op of our own, which a recurrent layer is decomposed into and which every target lowers. It
/// multiplies its first input by the transpose of `count` rows of its second, a constant of rank 3,
/// from the row `first` of the matrix `direction` on. A Slice of that constant would be folded,
/// and the weight would lose the name that rules and calibration know it by.
constexpr std::string_view kRecurrentProduct = "RecurrentProduct";

/// The rows that such a node reads, with the first two axes of its weight as one.
struct RecurrentRows {
  explicit RecurrentRows(const NodeView& product);

  Tensor matrix;
  int64_t first;
  int64_t count;
};

}  // namespace snugfit
