#include "nn/lstm.h"

#include "base/error.h"
#include "nn/layers.h"

namespace snugfit::nn {

LstmState lstm_step(const std::string& lstm, int64_t layer, const Value& x,
                    const LstmState& state) {
  const int64_t width = state.hidden.width();
  x.net->prefix = fmt::format("{}.{}", lstm, layer);
  const auto project = [&](const char* kind, const Value& input) {
    return affine(input, fmt::format("{}.weight_{}_l{}", lstm, kind, layer),
                  fmt::format("{}.bias_{}_l{}", lstm, kind, layer), 4 * width);
  };
  const Value from_input = project("ih", x);
  const Value gates = from_input + project("hh", state.hidden);
  const auto gate = [&](const char* activation, int64_t index) {
    return unary(activation, slice(gates, 1, index * width, (index + 1) * width));
  };
  const Value input_gate = gate("Sigmoid", 0);
  const Value kept = gate("Sigmoid", 1) * state.cell;
  const Value cell = kept + input_gate * gate("Tanh", 2);
  const Value output_gate = gate("Sigmoid", 3);
  return {output_gate * unary("Tanh", cell), cell};
}

}  // namespace snugfit::nn
