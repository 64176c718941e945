#include "data/carry.h"

#include <algorithm>

#include "base/error.h"
#include "engine/sample_failure.h"

namespace snugfit {

std::vector<State> carried_pairs(const std::vector<CarryRule>& rules,
                                 const std::vector<std::string>& inputs,
                                 const std::vector<std::string>& outputs) {
  std::vector<State> pairs;
  for (const CarryRule& rule : rules) {
    const size_t before = pairs.size();
    for (const std::string& output : outputs) {
      if (!output.starts_with(rule.output_prefix)) continue;
      const std::string input = rule.input_prefix + output.substr(rule.output_prefix.size());
      if (std::ranges::count(inputs, input) > 0) pairs.push_back({input, output});
    }
    if (pairs.size() == before)
      fail("--carry {}={} pairs no output with an input", rule.output_prefix, rule.input_prefix);
  }
  return pairs;
}

Carry::Carry(const std::vector<CarryRule>& rules, const Runner& runner) {
  const auto add = [&](const State& state, bool is_by_rule) {
    pairs_[state.output] = {*std::ranges::find(runner.inputs, state.input, &TypedName::name),
                            is_by_rule};
  };
  for (const State& state : runner.states) add(state, false);
  for (const State& state : carried_pairs(rules, names_of(runner.inputs), runner.outputs))
    add(state, true);
}

Sample Carry::feed(Sample sample) const {
  for (const auto& [output, pair] : pairs_) {
    const TypedName& input = pair.input;
    if (const auto state = states_.find(output); state != states_.end()) {
      if (pair.is_by_rule || !sample.contains(input.name)) sample[input.name] = state->second;
    } else if (!sample.contains(input.name) && input.type.dims && input.type.dtype) {
      // Of the open sizes, the first is taken for a batch and the others for a cache's length.
      Shape shape = input.type.sizes().value_or(Shape{});
      for (size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] < 0) shape[axis] = axis == 0 && shape.size() > 1 ? 1 : 0;
      sample[input.name] = {
          *input.type.dtype, shape,
          Bytes::owning(std::vector<uint8_t>(bytes_for(*input.type.dtype, element_count(shape))))};
    }
  }
  return sample;
}

void Carry::remember(const Sample& outputs) {
  for (const auto& [output, pair] : pairs_) states_[output] = outputs.at(output);
}

Sample sample_for(const std::vector<TypedName>& inputs, const Carry& carry, const Samples& samples,
                  size_t index) {
  return in_context(samples.names[index], [&] {
    const Sample sample = carry.feed(samples.samples[index]);
    for (const TypedName& input : inputs)
      if (samples.recordings.contains(samples.names[index]) && !input.default_value &&
          array_for(sample, input, inputs) == nullptr)
        fail(
            "is audio, which cannot give the input \"{}\"; pass .npz files or, if it is a state, "
            "--carry",
            input.name);
    return fit_sample(sample, inputs);
  });
}

void run_samples(Runner& runner, const Samples& samples, const std::vector<CarryRule>& carry_rules,
                 const std::function<void(size_t, Sample)>& deliver) {
  Carry carry(carry_rules, runner);
  const auto inputs = [&](size_t i) { return sample_for(runner.inputs, carry, samples, i); };
  naming_samples(samples.names, [&] {
    if (carry.empty()) return runner.run_all(samples.samples.size(), inputs, deliver);
    for (size_t i = 0; i < samples.samples.size(); ++i) {
      const Sample fed = inputs(i);
      Sample outputs = for_sample(i, [&] { return runner.run(fed); });
      carry.remember(outputs);
      deliver(i, std::move(outputs));
    }
  });
}

}  // namespace snugfit
