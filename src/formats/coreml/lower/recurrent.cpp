#include <algorithm>

#include "base/derivation.h"
#include "base/text.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

enum Input : uint8_t {
  kX,
  kInputWeights,
  kStateWeights,
  kBiases,
  kLengths,
  kHidden,
  kCell,
  kPeepholes
};

/// One direction of an LSTM, a GRU or an RNN, run forward over [time, batch, features].
class Direction {
 public:
  Direction(Lowerer& to, Var x, int64_t index)
      : to_(to),
        x_(std::move(x)),
        index_(index),
        width_(to.require_fixed(kStateWeights, "weights").shape().at(2)),
        // MIL's gates are input, forget, output, cell; or reset, new, update.
        gates_(to.node().is("LSTM")  ? Shape{0, 2, 1, 3}
               : to.node().is("GRU") ? Shape{1, 2, 0}
                                     : Shape{0}) {}

  /// The sequence of hidden states, the last of them and, for an LSTM, the last cell state.
  std::vector<Var> run() {
    const bool lstm = to_.node().is("LSTM");
    // MIL's GRU resets before the product, unlike PyTorch's, and gives zeros for every item of a
    // batch but the first.
    if (!lstm && !(resets_before_product() && x_.shape[1] == 1)) return run_as_loop();
    const Var last{{}, x_.dtype, {x_.shape[1], width_}};
    std::vector<Var> results{{{}, x_.dtype, {x_.shape[0], x_.shape[1], width_}}, last};
    Parameters parameters{{"x", x_},
                          {"initial_h", initial(kHidden)},
                          {"weight_ih", weights(kInputWeights)},
                          {"weight_hh", weights(kStateWeights)},
                          {"bias", bias(true, true)},
                          {"direction", std::string("forward")},
                          {"output_sequence", bool_scalar(true)},
                          {"recurrent_activation", std::string("sigmoid")},
                          {"activation", std::string("tanh")}};
    if (lstm) {
      parameters.insert(parameters.end(),
                        {{"initial_c", initial(kCell)}, {"cell_activation", std::string("tanh")}});
      results.push_back(last);
    }
    return to_.op(lstm ? "lstm" : "gru", parameters, results);
  }

 private:
  int64_t rows() const { return std::ssize(gates_) * width_; }

  bool resets_before_product() const {
    return to_.node().is("GRU") && to_.node().integer("linear_before_reset", 0) == 0;
  }

  Var weights(Input input) { return weights(input, gates_); }

  /// The rows of the given gates, which are ONNX's places of them.
  Var weights(Input input, const Shape& gates) {
    const Tensor& all = to_.require_fixed(input, "weights");
    if (all.rank() != 3 || all.shape()[0] <= index_ || all.shape()[1] != rows())
      fail("its weights do not suit its width");
    const int64_t count = std::ssize(gates_);
    const int64_t columns = all.shape()[2];
    Shape places;
    for (const int64_t gate : gates) places.push_back(index_ * count + gate);
    const Tensor blocks =
        picked(all.reshaped({all.shape()[0] * count, width_, columns}), 0, places);
    return to_.weight(to_.node().input(input),
                      fmt::format("direction {}, gates {}", index_, fmt::join(gates, " ")),
                      blocks.reshaped({std::ssize(gates) * width_, columns}));
  }

  Var bias(bool of_input, bool of_state) {
    std::vector<float> sum(rows());
    if (to_.has(kBiases)) {
      const std::vector<float> all = to_floats(to_.require_fixed(kBiases, "biases"));
      for (int64_t i = 0; i < rows(); ++i) {
        const int64_t place = index_ * 2 * rows() + gates_[i / width_] * width_ + i % width_;
        sum[i] = (of_input ? all.at(place) : 0) + (of_state ? all.at(place + rows()) : 0);
      }
    }
    return to_.constant("bias", float_tensor(x_.dtype, {rows()}, std::move(sum)));
  }

  Var initial(Input input) {
    if (to_.has(input))
      return to_.slice(to_.in(input),
                       {{to_.node().integer("layout", 0) != 0 ? 1 : 0, index_, {}, 1, true}});
    const Shape shape{x_.shape[1], width_};
    if (unknown_sizes(shape) == 0) return to_.constant(zeros(x_.dtype, shape));
    return to_.fill(to_.concat({to_.sizes_of(x_, 1, 2), to_.constant(int_vector({width_}))}, 0),
                    to_.scalar(x_.dtype, 0), shape);
  }

  Var gate(const Var& all, int64_t place) {
    return to_.slice(all, {{all.rank() - 1, place * width_, (place + 1) * width_}});
  }

  Var step(const Var& from_input, const Var& hidden) {
    const Var state_weights = weights(kStateWeights);
    const Var from_state = to_.linear(hidden, state_weights, bias(false, true));
    if (to_.node().is("RNN")) return to_.unary("tanh", to_.binary("add", from_input, from_state));
    const Var sums = to_.unary("sigmoid", to_.binary("add", from_input, from_state));
    const Var reset = gate(sums, 0);
    const Var recalled = to_.binary("mul", reset, gate(from_state, 1));
    const Var fresh = to_.unary("tanh", to_.binary("add", gate(from_input, 1), recalled));
    return blend(hidden, fresh, gate(sums, 2));
  }

  /// `from_input` has both biases, since no gate multiplies either of them.
  Var step_resetting_first(const Var& from_input, const Var& hidden) {
    const auto sum_for = [&](int64_t place, const Var& state) {
      return to_.binary("add", gate(from_input, place),
                        to_.linear(state, weights(kStateWeights, {gates_[place]}), std::nullopt));
    };
    const Var reset = to_.unary("sigmoid", sum_for(0, hidden));
    const Var fresh = to_.unary("tanh", sum_for(1, to_.binary("mul", reset, hidden)));
    return blend(hidden, fresh, to_.unary("sigmoid", sum_for(2, hidden)));
  }

  Var blend(const Var& hidden, const Var& fresh, const Var& update) {
    return to_.binary("add", fresh, to_.binary("mul", update, to_.binary("sub", hidden, fresh)));
  }

  std::vector<Var> run_as_loop() {
    const Var input_weights = weights(kInputWeights);
    const Var projected = to_.linear(x_, input_weights, bias(true, resets_before_product()));
    const Var steps = to_.size_of(x_, 0);
    // The last one only lends its shape: each step overwrites one row of it.
    const std::vector<Var> carried{to_.scalar(DType::Int32, 0), initial(kHidden),
                                   gate(projected, 0)};
    const auto goes_on = [&](const std::vector<Var>& now) {
      return std::vector{to_.compare("less", now[0], steps)};
    };
    const auto advance = [&](const std::vector<Var>& now) {
      const Var from_input = to_.gather(projected, now[0], 0);
      const Var hidden = resets_before_product() ? step_resetting_first(from_input, now[1])
                                                 : step(from_input, now[1]);
      const Var history = to_.op("scatter",
                                 {{"data", now[2]},
                                  {"indices", to_.expand_dims(now[0], {0})},
                                  {"updates", to_.expand_dims(hidden, {0})},
                                  {"axis", int_scalar(0)},
                                  {"mode", std::string("update")},
                                  {"validate_indices", bool_scalar(false)}},
                                 hidden.dtype, now[2].shape);
      return std::vector{to_.binary("add", now[0], 1), hidden, history};
    };
    const std::vector<Var> last = to_.while_loop(carried, carried, goes_on, advance);
    return {last[2], last[1]};
  }

  Lowerer& to_;
  Var x_;
  int64_t index_;
  int64_t width_;
  Shape gates_;  ///< ONNX's place of each gate
};

void require_usual_form(Lowerer& to, const Var& x) {
  const Node& node = to.node();
  if (to.has(kPeepholes)) fail("peepholes are not supported");
  if (node.integer("input_forget", 0) != 0) fail("coupled gates are not supported");
  const size_t period = node.is("LSTM") ? 3 : node.is("GRU") ? 2 : 1;
  const auto activations = node.get("activations", std::vector<std::string>{});
  for (size_t i = 0; i < activations.size(); ++i)
    if (lowercase(activations[i]) != (period > 1 && i % period == 0 ? "sigmoid" : "tanh"))
      fail("the activation {} is not supported in that place", activations[i]);
  if (to.has(kLengths))
    for (const int64_t length : to_integers(to.require_fixed(kLengths, "sequence lengths")))
      if (length != x.shape[0]) fail("sequences of different lengths are not supported");
}

}  // namespace

Var lower_recurrent(Lowerer& to) {
  const Node& node = to.node();
  const bool batch_first = node.integer("layout", 0) != 0;
  const Var x = to.transpose(to.in(kX), batch_first ? Shape{1, 0, 2} : Shape{0, 1, 2});
  require_usual_form(to, x);
  const auto direction = to.choice("direction", {"forward", "reverse", "bidirectional"});

  std::vector<std::vector<Var>> parts(node.is("LSTM") ? 3 : 2);
  for (int64_t index = 0; index < (direction == "bidirectional" ? 2 : 1); ++index) {
    const bool backward = index == 1 || direction == "reverse";
    std::vector<Var> results = Direction(to, backward ? to.reverse(x, 0) : x, index).run();
    if (backward) results[0] = to.reverse(results[0], 0);
    parts[0].push_back(to.expand_dims(results[0], {1}));
    for (size_t i = 1; i < parts.size(); ++i)
      parts[i].push_back(to.expand_dims(results[i], {batch_first ? 1 : 0}));
  }
  for (size_t i = 1; i < parts.size(); ++i)
    to.define(node.output(i), to.concat(parts[i], batch_first ? 1 : 0));
  const Var sequence = to.concat(parts[0], 1);
  return batch_first ? to.transpose(sequence, {2, 0, 1, 3}) : sequence;
}

}  // namespace snugfit::coreml
