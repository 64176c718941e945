#pragma once

#include <cstdint>
#include <string>

#include "nn/ops.h"

namespace snugfit::nn {

/// Each is [batch, width].
struct LstmState {
  Value hidden;
  Value cell;
};

/// One step of a layer of PyTorch's LSTM. It is made of linear layers, and not of ONNX's LSTM op,
/// so its weights need no reordering and every runtime's compressed products apply.
LstmState lstm_step(const std::string& lstm, int64_t layer, const Value& x, const LstmState& state);

}  // namespace snugfit::nn
