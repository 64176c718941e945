#include "verify/reference_run.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "data/carry.h"
#include "model/port_names.h"

namespace snugfit {
namespace {

std::vector<Tensor> arrays_named(const std::string& name, const std::vector<Sample>& samples) {
  std::vector<Tensor> arrays;
  for (const Sample& sample : samples)
    if (const auto found = sample.find(name); found != sample.end())
      arrays.push_back(found->second);
  return arrays;
}

/// Whether outputs that never change are a sign of anything. Copies of one input are one case; but
/// zeros test no weight that they meet.
bool should_move_outputs(const Samples& samples, const std::vector<TypedName>& inputs) {
  constexpr size_t kEnoughSamples = 8;
  bool all_zeros = !inputs.empty();
  for (const TypedName& input : inputs) {
    std::vector<Tensor> arrays;
    for (size_t i = 0; i < std::min(samples.samples.size(), kEnoughSamples); ++i)
      if (const Tensor* array = array_for(samples.samples[i], input, inputs))
        arrays.push_back(*array);
    const Variation variation(arrays);
    if (variation.largest_change > 0) return true;
    all_zeros = all_zeros && variation.peak == 0;
  }
  return all_zeros;
}

}  // namespace

std::optional<OutputKind> given_kind(const std::vector<KindRule>& rules, const std::string& output,
                                     const Tensor& value) {
  std::optional<OutputKind> kind;
  for (const KindRule& rule : rules)
    if (rule.pattern.empty() ? is_float(value.dtype()) : matches_glob(rule.pattern, output))
      kind = rule.kind;
  if (kind && value.rank() == 0 && kind != OutputKind::Floats && kind != OutputKind::Integers)
    fail("--judge: the output \"{}\" is one number, so it cannot hold {}", output, name_of(*kind));
  return kind;
}

void require_matching_kinds(const std::vector<KindRule>& rules,
                            const std::vector<std::string>& outputs) {
  for (const KindRule& rule : rules) {
    const auto matches = [&](const std::string& output) {
      return matches_glob(rule.pattern, output);
    };
    if (!rule.pattern.empty() && std::ranges::none_of(outputs, matches))
      fail("--judge {} matches no output{}; they are {}", rule.pattern,
           did_you_mean_glob(rule.pattern, outputs), fmt::join(outputs, ", "));
  }
}

ReferenceRun::ReferenceRun(std::unique_ptr<Runner> own_runner, Samples own_samples,
                           std::vector<CarryRule> carry_rules, const std::vector<KindRule>& kinds,
                           const std::function<void(size_t)>& progress)
    : runner(std::move(own_runner)),
      samples(std::move(own_samples)),
      carry(std::move(carry_rules)) {
  Spool spool;
  run_samples(*runner, samples, carry, [&](size_t i, Sample results) {
    for (auto& [name, tensor] : results) tensor = spool.keep(tensor);
    values.push_back(std::move(results));
    progress(i + 1);
  });
  const OutputKinds known(runner->graph());
  const bool inputs_vary = should_move_outputs(samples, runner->inputs);
  for (const std::string& name : runner->outputs) {
    const std::vector<Tensor> arrays = arrays_named(name, values);
    const Tensor& largest = *std::ranges::max_element(arrays, {}, &Tensor::count);
    if (!is_numeric(largest.dtype()))
      fail("the output \"{}\" holds {} values, which cannot be compared", name, largest.dtype());
    OutputTraits traits = known.of(name, largest);
    const std::optional<OutputKind> given = given_kind(kinds, name, largest);
    traits.kind = given.value_or(traits.kind);
    outputs.push_back({name, traits, Variation(arrays),
                       traits.kind == OutputKind::Integers ? count_uncommon_values(arrays) : 0,
                       inputs_vary, samples.synthetic, given.has_value()});
  }
}

Samples ReferenceRun::renamed_for(const Runner& candidate, Samples given) const {
  const auto own_names = pair_names(names_of(runner->inputs), names_of(candidate.inputs));
  for (Sample& sample : given.samples) {
    const Sample original = sample;
    for (const TypedName& input : runner->inputs) {
      const auto own = own_names.find(input.name);
      if (own == own_names.end()) continue;
      if (const Tensor* array = array_for(original, input, runner->inputs))
        sample.emplace(own->second, *array);
      else if (input.default_value &&
               !std::ranges::find(candidate.inputs, own->second, &TypedName::name)->default_value)
        sample.emplace(own->second, *input.default_value);
    }
  }
  return given;
}

}  // namespace snugfit
