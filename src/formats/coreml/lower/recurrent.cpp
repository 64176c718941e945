#include "graph/recurrent.h"

#include <algorithm>

#include "base/derivation.h"
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"

namespace snugfit::coreml {
namespace {

using enum Recurrent::Input;

/// One direction of MIL's own LSTM or GRU, run forward over [time, batch, features].
struct Direction {
  /// ONNX's place of each of MIL's gates: input, forget, output and cell; or reset, new and update.
  Shape gates() const { return to.node().is("LSTM") ? Shape{0, 2, 1, 3} : Shape{1, 2, 0}; }

  Var weights(Recurrent::Input input) const {
    const Tensor& all = *to.fixed(input);
    const int64_t columns = all.shape()[2];
    Shape places = gates();
    for (int64_t& place : places) place += index * layer.gates;
    const Tensor blocks =
        picked(all.reshaped({all.shape()[0] * layer.gates, layer.width, columns}), 0, places);
    return to.weight(to.node().input(input), fmt::format("direction {}", index),
                     blocks.reshaped({layer.gates * layer.width, columns}));
  }

  /// The sum of the input's bias and the state's.
  Var bias() const {
    const int64_t rows = layer.gates * layer.width;
    std::vector<float> sum(rows);
    const std::vector<float> all =
        to.has(kBias) ? to_floats(*to.fixed(kBias)) : std::vector<float>();
    const Shape order = gates();
    for (int64_t i = 0; !all.empty() && i < rows; ++i) {
      const int64_t place =
          index * 2 * rows + order[i / layer.width] * layer.width + i % layer.width;
      sum[i] = all[place] + all[place + rows];
    }
    return to.constant("bias", float_tensor(x.dtype, {rows}, std::move(sum)));
  }

  Var initial(Recurrent::Input input) const {
    if (to.has(input))
      return to.slice(to.in(input), {{layer.is_batch_first ? 1 : 0, index, {}, 1, true}});
    const Shape shape{x.shape[1], layer.width};
    if (unknown_sizes(shape) == 0) return to.constant(zeros(x.dtype, shape));
    return to.fill(to.concat({to.sizes_of(x, 1, 2), to.constant(int_vector({layer.width}))}, 0),
                   to.scalar(x.dtype, 0), shape);
  }

  /// The sequence of hidden states, the last of them and, for an LSTM, the last cell state.
  std::vector<Var> run() const {
    const Var last{{}, x.dtype, {x.shape[1], layer.width}};
    std::vector<Var> results{{{}, x.dtype, {x.shape[0], x.shape[1], layer.width}}, last};
    Parameters parameters{{"x", x},
                          {"initial_h", initial(kFirstState)},
                          {"weight_ih", weights(kInputWeights)},
                          {"weight_hh", weights(kStateWeights)},
                          {"bias", bias()},
                          {"direction", std::string("forward")},
                          {"output_sequence", bool_scalar(true)},
                          {"recurrent_activation", std::string("sigmoid")},
                          {"activation", std::string("tanh")}};
    if (to.node().is("LSTM")) {
      parameters.insert(parameters.end(), {{"initial_c", initial(kFirstCell)},
                                           {"cell_activation", std::string("tanh")}});
      results.push_back(last);
    }
    return to.op(to.mil_op(), parameters, results);
  }

  Lowerer& to;
  const Recurrent& layer;
  Var x;
  int64_t index;
};

}  // namespace

bool is_native_recurrent(const NodeView& site) {
  const Recurrent layer(site);
  const int64_t steps = site.known_size(kSequence, layer.is_batch_first ? 1 : 0);
  const int64_t batch = site.known_size(kSequence, layer.is_batch_first ? 0 : 1);
  for (const Recurrent::Input input : {kInputWeights, kStateWeights, kBias, kLengths})
    if (site.has(input) && site.constant(input) == nullptr) return false;
  for (const int64_t length : site.integers(kLengths).value_or(Shape()))
    if (length != steps) return false;
  // MIL's GRU resets before the product, unlike PyTorch's, and gives zeros for every item of a
  // batch but the first.
  if (site.node.is("GRU") && (site.flag("linear_before_reset") || batch != 1)) return false;
  return layer.has_usual_activations && !site.has(kPeepholes) &&
         !site.node.attributes.contains("clip");
}

Var lower_recurrent(Lowerer& to) {
  const Recurrent layer(to.view());
  const int state_axis = layer.is_batch_first ? 1 : 0;
  const Var x = to.transpose(to.in(kSequence), {state_axis, 1 - state_axis, 2});
  std::vector<std::vector<Var>> parts(to.node().is("LSTM") ? 3 : 2);
  for (int64_t index = 0; index < layer.directions(); ++index) {
    const bool backward = layer.runs_backward(index);
    std::vector<Var> results = Direction{to, layer, backward ? to.reverse(x, 0) : x, index}.run();
    if (backward) results[0] = to.reverse(results[0], 0);
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i].push_back(to.expand_dims(results[i], {i == 0 ? 1 : state_axis}));
  }
  for (size_t i = 1; i < parts.size(); ++i)
    to.define(to.node().output(i), to.concat(parts[i], state_axis));
  const Var sequence = to.concat(parts[0], 1);
  return layer.is_batch_first ? to.transpose(sequence, {2, 0, 1, 3}) : sequence;
}

Var lower_recurrent_product(Lowerer& to) {
  const RecurrentRows rows(to.view());
  const Var x = to.in(0);
  const Tensor weight = picked(rows.matrix, 0, axes_between(rows.first, rows.first + rows.count));
  return to.linear(
      x, to.weight(to.node().input(1), fmt::format("rows {} {}", rows.first, rows.count), weight),
      std::nullopt);
}

}  // namespace snugfit::coreml
