#include "engine/part_runner.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "model/port_names.h"

namespace snugfit {
namespace {

/// Maps the wires' names for ports to the model's.
std::map<std::string, std::string> own_names(const std::vector<Wire>& wires,
                                             const std::vector<std::string>& offered) {
  std::vector<std::string> wanted;
  for (const Wire& wire : wires) wanted.push_back(wire.port);
  return pair_names(wanted, offered);
}

/// A value that does not have the port's axes is spread over them. The last open axis takes what
/// the fixed ones leave.
Tensor shaped_for(const Tensor& value, const TypedName& port) {
  const std::optional<Shape> sizes = port.type.sizes();
  const auto suits = [](int64_t given, int64_t wanted) { return wanted < 0 || given == wanted; };
  if (!sizes || std::ranges::equal(value.shape(), *sizes, suits)) return value;
  Shape shape = *sizes;
  int64_t* last_open = nullptr;
  for (int64_t& size : shape) {
    if (size >= 0) continue;
    size = 1;
    last_open = &size;
  }
  if (last_open != nullptr) *last_open = value.count() / std::max<int64_t>(1, element_count(shape));
  if (element_count(shape) != value.count())
    fail("its input \"{}\" takes {}, but gets {}", port.name, shape_text(*sizes),
         shape_text(value.shape()));
  return value.reshaped(shape);
}

}  // namespace

PartRunner::PartRunner(BundlePart wiring, ModelPtr model, std::unique_ptr<Runner> runner)
    : wiring_(std::move(wiring)), model_(std::move(model)), runner_(std::move(runner)) {
  std::vector<std::string> offered;
  for (const TypedName& port : runner_->inputs) offered.push_back(port.name);
  const auto input_names = own_names(wiring_.inputs, offered);
  for (const TypedName& port : runner_->inputs) {
    const auto wire = std::ranges::find_if(wiring_.inputs, [&](const Wire& each) {
      return input_names.contains(each.port) && input_names.at(each.port) == port.name;
    });
    if (wire == wiring_.inputs.end())
      fail("{}: its input \"{}\" is wired to nothing", model_->path.string(), port.name);
    inputs_.push_back({&port, wire->signal});
  }
  const auto output_names = own_names(wiring_.outputs, runner_->outputs);
  for (const Wire& wire : wiring_.outputs) {
    // A format with states of its own keeps no name for the output that updates one.
    const TypedName* taker = input(wire.signal);
    const auto state =
        std::ranges::find(runner_->states, taker != nullptr ? taker->name : "", &State::input);
    if (state == runner_->states.end() && !output_names.contains(wire.port))
      fail("{}: lacks the output \"{}\"", model_->path.string(), wire.port);
    output_for_signal_[wire.signal] =
        state != runner_->states.end() ? state->output : output_names.at(wire.port);
  }
}

const TypedName* PartRunner::input(std::string_view signal) const {
  const auto found = std::ranges::find(inputs_, signal, &Input::signal);
  return found == inputs_.end() ? nullptr : found->port;
}

void PartRunner::reset_states(Signals& signals) const {
  for (const Input& input : inputs_) {
    if (!output_for_signal_.contains(input.signal)) continue;
    Shape shape = input.port->type.sizes().value_or(Shape{});
    for (int64_t& size : shape) size = size < 0 ? 1 : size;
    const DType dtype = input.port->type.dtype.value_or(DType::Float32);
    signals[input.signal] =
        Tensor::of(dtype, shape, std::vector<uint8_t>(bytes_for(dtype, element_count(shape))));
  }
}

Sample PartRunner::inputs_for(const Signals& signals) {
  Sample sample;
  for (Input& input : inputs_) {
    const auto found = signals.find(input.signal);
    if (found == signals.end())
      fail("nothing gives the signal \"{}\" to its input \"{}\"", input.signal, input.port->name);
    const Tensor& value = found->second;
    if (value.source_id() != input.latest.source_id()) {
      const Tensor typed = cast(value, input.port->type.dtype.value_or(value.dtype()));
      input.converted = {typed.dtype(), typed.shape(), typed.bytes()};
      input.latest = value;
    }
    sample.emplace(input.port->name,
                   shaped_for(input.converted.reshaped(value.shape()), *input.port));
  }
  if (observer) observer(sample);
  return sample;
}

void PartRunner::take_outputs(const Sample& outputs, Signals& signals) const {
  for (const auto& [signal, port] : output_for_signal_) signals[signal] = outputs.at(port);
}

void PartRunner::run(Signals& signals) {
  in_context(model_->path.native(),
             [&] { take_outputs(runner_->run(inputs_for(signals)), signals); });
}

void PartRunner::run_all(const std::vector<Signals>& all,
                         const std::function<void(size_t, Signals)>& deliver) {
  runner_->run_all(
      all.size(),
      [&](size_t i) {
        return in_context(model_->path.native(), [&] { return inputs_for(all[i]); });
      },
      [&](size_t i, const Sample& outputs) {
        Signals signals = all[i];
        take_outputs(outputs, signals);
        deliver(i, std::move(signals));
      });
}

}  // namespace snugfit
