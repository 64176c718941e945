#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/loop.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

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

/// One direction of an LSTM, GRU or RNN. It is a loop over linear layers, whose weights MNN can
/// hold compressed, unlike those of its own recurrent ops.
class Direction {
 public:
  Direction(const Site& site, int64_t index, bool is_backward)
      : site_(site),
        index_(index),
        is_backward_(is_backward),
        gates_(site.node.is("LSTM")  ? 4
               : site.node.is("GRU") ? 3
                                     : 1),
        width_(site.node.integer("hidden_size", site.known_size(kStateWeights, 2))) {
    if (width_ <= 0 || width_ >= kToTheEnd) fail("its hidden size is unknown");
    if (site.flag("input_forget")) fail("input_forget is not supported");
  }

  /// The last states, then every step's output. `x` is [time, batch, inputs].
  Values run(Value x) const {
    Builder& builder = site_.builder;
    const Value steps = size_of(x, 0);
    const Value rows = reshape(x, concat({builder.integers({-1}), sizes_of(x, 2, 3)}));
    const Value projected =
        reshape_exactly(project(rows, kInputWeights, 0, gates_),
                        concat({sizes_of(x, 0, 2), builder.integers({gates_ * width_})}));
    Values states{first_state(x, kFirstState)};
    if (site_.node.is("LSTM")) states.push_back(first_state(x, kFirstCell));
    const auto body = [&](const Values& arguments) {
      const Value time = is_backward_ ? steps - 1 - arguments[0] : arguments[0];
      const Values old(arguments.begin() + 2, arguments.end());
      Values next = step(gather(projected, time, 0), old);
      Value output = next[0];
      if (site_.has(kLengths)) {
        const Value is_within = unsqueeze(time < site_.in(kLengths), {1});
        output = select(is_within, output, 0);
        for (size_t i = 0; i < old.size(); ++i) next[i] = select(is_within, next[i], old[i]);
      }
      next.insert(next.begin(), arguments[1]);
      next.push_back(output);
      return next;
    };
    const Loop loop{.steps = steps,
                    .carried = states,
                    .body = body,
                    .empty_shapes = {concat({sizes_of(x, 0, 2), builder.integers({width_})})},
                    .makes_a_step = site_.known_size(kSequence, site_.flag("layout") ? 1 : 0) > 0};
    Values results = lower(loop, site_.lowerer);
    if (is_backward_) results.back() = reversed(results.back(), 0);
    return results;
  }

 private:
  Value own_part(size_t input, int64_t axis = 0) const {
    return gather(site_.in(input), site_.builder.scalar(static_cast<double>(index_), false), axis);
  }

  Value first_state(Value x, size_t input) const {
    if (site_.has(input)) return own_part(input, site_.flag("layout") ? 1 : 0);
    const Value shape = concat({sizes_of(x, 1, 2), site_.builder.integers({width_})});
    return fill(shape, site_.builder.scalar(0, true));
  }

  Value gate(Value all, int64_t index, int64_t axis = 1) const {
    return slice(all, axis, index * width_, (index + 1) * width_);
  }

  Value first_gates(Value all, int64_t count) const { return slice(all, 1, 0, count * width_); }

  /// A matrix times the weights of `count` gates, plus their bias.
  Value project(Value x, Input weights, int64_t first_gate, int64_t count) const {
    const int64_t first = first_gate * width_;
    const int64_t size = count * width_;
    const int64_t first_bias = (weights == kStateWeights ? gates_ * width_ : 0) + first;
    std::optional<ConstantView> view = site_.constant_view(weights);
    const Tensor* bias = site_.constant(kBias);
    Value y;
    if (view && view->axes == std::vector{0, 1, 2}) {
      if (view->size(0) <= index_ || view->size(1) != gates_ * width_ ||
          (bias != nullptr && bias->count() != view->size(0) * 2 * gates_ * width_))
        fail("its weights do not suit its hidden size");
      const int64_t inputs = view->size(2);
      view = ConstantView{
          view->name, view->values.reshaped({view->values.count() / inputs, inputs}), {0, 1}};
      const Rows rows{site_.weight(*view, Role::Recurrent, 0, 1).constant,
                      index_ * gates_ * width_ + first, size};
      std::vector<float> values = bias != nullptr ? to_floats(*bias) : std::vector<float>();
      if (bias != nullptr)
        values.erase(values.begin(), values.begin() + index_ * 2 * gates_ * width_ + first_bias);
      y = unpack(linear(pack(x, Packed::Form::Rows, inputs), rows, std::move(values)),
                 Shape{-1, size});
      if (bias != nullptr) return y;
    } else {
      y = matmul(x, slice(own_part(weights), 0, first, first + size), false, true);
    }
    return site_.has(kBias) ? y + slice(own_part(kBias), 0, first_bias, first_bias + size) : y;
  }

  Value activate(size_t which, Value x, bool clips = true) const {
    const size_t count = gates_ == 1 ? 1 : gates_ - 1;
    const auto given = site_.node.get("activations", std::vector<std::string>());
    if (!given.empty() && given.size() < (index_ + 1) * count) fail("it names too few activations");
    const std::string name = !given.empty()             ? given[index_ * count + which]
                             : which == 0 && gates_ > 1 ? "Sigmoid"
                                                        : "Tanh";
    if (const float* limit = site_.node.find<float>("clip"); limit != nullptr && clips)
      x = clamp(x, -*limit, *limit);
    if (name == "Relu") return relu(x);
    if (name != "Sigmoid" && name != "Tanh") fail("activation {} is not supported", name);
    // In fp16, MNN's own sigmoid is an estimate that stops at 0.998, so a state would leak away.
    return name == "Tanh" ? unary(Unary::Tanh, x) : unary(Unary::Tanh, x * 0.5) * 0.5 + 0.5;
  }

  Values step(Value given, const Values& old) const {
    if (site_.node.is("GRU")) return {gru_step(given, old[0])};
    const Value sums = given + project(old[0], kStateWeights, 0, gates_);
    if (site_.node.is("RNN")) return {activate(0, sums)};
    const auto opened = [&](int64_t index, Value cell) {
      if (!site_.has(kPeepholes)) return gate(activate(0, first_gates(sums, 3)), index);
      return activate(0, gate(sums, index) + cell * gate(own_part(kPeepholes), index, 0));
    };
    const Value kept = opened(2, old[1]) * old[1];
    const Value proposed = activate(1, gate(sums, 3));
    const Value cell = kept + opened(0, old[1]) * proposed;
    const Value shown = activate(2, cell, false);
    return {opened(1, cell) * shown, cell};
  }

  Value gru_step(Value given, Value old) const {
    const bool resets_last = site_.flag("linear_before_reset");
    const Value recalled = project(old, kStateWeights, 0, resets_last ? 3 : 2);
    const Value own = first_gates(given, 2);
    const Value opened = activate(0, own + (resets_last ? first_gates(recalled, 2) : recalled));
    const Value reset = gate(opened, 1);
    const Value past =
        resets_last ? reset * gate(recalled, 2) : project(reset * old, kStateWeights, 2, 1);
    const Value proposed = activate(1, gate(given, 2) + past);
    const Value update = gate(opened, 0);
    return proposed + update * (old - proposed);
  }

  const Site& site_;
  int64_t index_;
  bool is_backward_;
  int64_t gates_;
  int64_t width_;
};

}  // namespace

void lower_recurrent(const Site& site) {
  const bool is_batch_first = site.flag("layout");
  const std::string direction = site.text("direction", "forward");
  const Value x = is_batch_first ? permute(site.in(kSequence), {1, 0, 2}) : site.in(kSequence);
  std::vector<Values> results{Direction(site, 0, direction == "reverse").run(x)};
  if (direction == "bidirectional") results.push_back(Direction(site, 1, true).run(x));
  const auto stacked = [&](size_t result, int64_t axis) {
    Values parts;
    for (const Values& values : results) parts.push_back(unsqueeze(values[result], {axis}));
    return concat(parts, axis);
  };
  const size_t states = results.front().size() - 1;
  const Value outputs = stacked(states, 1);
  site.out(is_batch_first ? permute(outputs, {2, 0, 1, 3}) : outputs);
  for (size_t i = 0; i < states; ++i) site.out(stacked(i, is_batch_first ? 1 : 0), 1 + i);
}

}  // namespace snugfit::mnn
