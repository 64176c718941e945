#include "graph/recurrent.h"

#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"

namespace snugfit::decompose {
namespace {

using enum Recurrent::Input;

/// One direction of an LSTM, a GRU or an RNN, as a Scan over linear layers.
class Direction {
 public:
  Direction(const Site& site, const Recurrent& layer, int64_t index)
      : site_(site), layer_(layer), index_(index) {
    const Dim unknown{-1, site.builder.fresh(site.builder.prefix + "/size")};
    const auto dims = site.type(kSequence).dims.value_or(std::vector<Dim>(3));
    time_ = dims.at(layer.is_batch_first ? 1 : 0);
    batch_ = dims.at(layer.is_batch_first ? 0 : 1);
    if (!are_equal(batch_, batch_)) batch_ = unknown;
  }

  /// The last states, and then every step's output. `x` is [time, batch, inputs].
  Values run(const Value& x) const {
    Values given{first_state(x, kFirstState)};
    if (site_.node.is("LSTM")) given.push_back(first_state(x, kFirstCell));
    Values old;
    for (const Value& state : given)
      old.push_back(site_.body_input(state.dtype, {batch_, {layer_.width}}));

    Values inputs = old;
    given.push_back(project(x, kInputWeights, 0, layer_.gates));
    inputs.push_back(site_.body_input(x.dtype, {batch_, {layer_.gates * layer_.width}}));
    Values next = step(inputs.back(), old);
    next.push_back(op("Identity", {next[0]}));
    if (site_.has(kLengths)) {
      const Value times = unsqueeze(range(0, size_of(x, 0)), {1, 2});
      given.push_back(times < unsqueeze(cast(site_.in(kLengths), DType::Int64), {1}));
      inputs.push_back(site_.body_input(DType::Bool, {batch_, {1}}));
      // Beyond the end of a sequence, its states stay and its output is zero.
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = select(inputs.back(), next[i], i < old.size() ? Operand(old[i]) : Operand(0));
    }
    for (const Value& value : next) value.term->dims = {batch_, {layer_.width}};

    const int64_t scanned = std::ssize(given) - std::ssize(old);
    const int64_t backward = layer_.runs_backward(index_) ? 1 : 0;
    return op_with_outputs("Scan", given,
                           {{"body", site_.body(inputs, next)},
                            {"num_scan_inputs", scanned},
                            {"scan_input_directions", Shape(scanned, backward)},
                            {"scan_output_directions", Shape{backward}}},
                           std::vector(next.size(), x.dtype));
  }

 private:
  Value own_part(size_t input, int64_t axis = 0) const {
    return gather(site_.in(input), index_, axis);
  }

  Value gates(const Value& all, int64_t first, int64_t count = 1, int64_t axis = 1) const {
    return slice(all, axis, first * layer_.width, (first + count) * layer_.width);
  }

  Value first_state(const Value& x, size_t input) const {
    if (site_.has(input)) return own_part(input, layer_.is_batch_first ? 1 : 0);
    const Value shape = concat({slice(shape_of(x), 0, 1, 2), integers({layer_.width})});
    return op("Expand", {scalar(x.dtype, 0), shape});
  }

  /// The input or a state, times the weights of `count` gates, plus their bias.
  Value project(const Value& x, Recurrent::Input weights, int64_t first, int64_t count) const {
    const int64_t rows = count * layer_.width;
    const Value y =
        site_.constant(weights) == nullptr
            ? op("MatMul", {x, transpose(gates(own_part(weights), first, count, 0), {1, 0})})
            : op(std::string(kRecurrentProduct), {x, site_.in(weights)},
                 {{"direction", index_}, {"first", first * layer_.width}, {"count", rows}});
    y.term->dims = {batch_, {rows}};
    if (weights == kInputWeights) y.term->dims = {time_, batch_, {rows}};
    if (!site_.has(kBias)) return y;
    return y +
           gates(own_part(kBias), first + (weights == kStateWeights ? layer_.gates : 0), count, 0);
  }

  Value activate(size_t which, Value x, bool clips = true) const {
    const std::string& name =
        layer_.activations[index_ * layer_.activations.size() / layer_.directions() + which];
    if (const float* limit = site_.node.find<float>("clip"); limit != nullptr && clips)
      x = clamp(x, -*limit, *limit);
    if (name == "relu") return op("Relu", {x});
    if (name == "tanh") return op("Tanh", {x});
    if (name != "sigmoid") fail("the activation {} is not supported", name);
    return op("Sigmoid", {x});
  }

  Values step(const Value& given, const Values& old) const {
    if (site_.node.is("GRU")) return {gru_step(given, old[0])};
    const Value sums = given + project(old[0], kStateWeights, 0, layer_.gates);
    if (site_.node.is("RNN")) return {activate(0, sums)};
    const Value all_opened = activate(0, gates(sums, 0, 3));
    const auto opened = [&](int64_t gate, const Value& cell) {
      if (!site_.has(kPeepholes)) return gates(all_opened, gate);
      return activate(0, gates(sums, gate) + cell * gates(own_part(kPeepholes), gate, 1, 0));
    };
    const Value cell = opened(2, old[1]) * old[1] + opened(0, old[1]) * activate(1, gates(sums, 3));
    return {opened(1, cell) * activate(2, cell, /*clips=*/false), cell};
  }

  Value gru_step(const Value& given, const Value& old) const {
    const bool resets_last = site_.flag("linear_before_reset");
    const Value recalled = project(old, kStateWeights, 0, resets_last ? 3 : 2);
    const Value opened = activate(0, gates(given, 0, 2) + gates(recalled, 0, 2));
    const Value reset = gates(opened, 1);
    const Value past =
        resets_last ? reset * gates(recalled, 2) : project(reset * old, kStateWeights, 2, 1);
    const Value proposed = activate(1, gates(given, 2) + past);
    return proposed + gates(opened, 0) * (old - proposed);
  }

  const Site& site_;
  const Recurrent& layer_;
  int64_t index_;
  Dim time_;
  Dim batch_;
};

}  // namespace

void recurrent(const Site& site) {
  const Recurrent layer(site);
  const Value x =
      layer.is_batch_first ? transpose(site.in(kSequence), {1, 0, 2}) : site.in(kSequence);
  std::vector<Values> results;
  for (int64_t index = 0; index < layer.directions(); ++index)
    results.push_back(Direction(site, layer, index).run(x));
  const auto stacked = [&](size_t result, int64_t axis) {
    Values parts;
    for (const Values& values : results) parts.push_back(unsqueeze(values[result], {axis}));
    return concat(parts, axis);
  };
  const size_t states = results.front().size() - 1;
  const Value outputs = stacked(states, 1);
  site.out(layer.is_batch_first ? transpose(outputs, {2, 0, 1, 3}) : outputs);
  for (size_t i = 0; i < states; ++i) site.out(stacked(i, layer.is_batch_first ? 1 : 0), 1 + i);
}

}  // namespace snugfit::decompose
