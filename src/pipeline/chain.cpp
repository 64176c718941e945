#include "pipeline/chain.h"

#include <algorithm>

#include "base/error.h"
#include "data/carry.h"
#include "model/bundle_members.h"
#include "model/port_names.h"

namespace snugfit {
namespace {

bool has_shape_of(const ModelPort& a, const ModelPort& b) {
  return std::ranges::equal(a.sizes, b.sizes, [](const SizeChoice& x, const SizeChoice& y) {
    return x.fixed_size() == y.fixed_size() || x.fixed_size() < 0 || y.fixed_size() < 0;
  });
}

/// The model's own name for a port that a wire names.
std::string own_name(const Wire& wire, const std::vector<ModelPort>& ports) {
  std::vector<std::string> names;
  for (const ModelPort& port : ports) names.push_back(port.name);
  const auto pairs = pair_names({wire.port}, names);
  return pairs.empty() ? wire.port : pairs.begin()->second;
}

std::optional<Chain> declared_link(const BundleMembers& members,
                                   const std::vector<ModelPtr>& models, size_t first,
                                   size_t second) {
  if (members.indices != std::vector{first, second}) return std::nullopt;
  Chain chain{first, second};
  for (const Wire& input : members.bundle.parts[1].inputs) {
    const Wire* output = members.bundle.parts[0].output(input.signal);
    if (output == nullptr) return std::nullopt;
    chain.output_for_input[own_name(input, models[second]->inputs)] =
        own_name(*output, models[first]->outputs);
  }
  return chain;
}

std::optional<Chain> guessed_link(const std::vector<ModelPtr>& models, size_t first,
                                  size_t second) {
  Chain chain{first, second};
  const std::vector<ModelPort>& outputs = models[first]->outputs;
  for (const ModelPort& input : models[second]->inputs) {
    auto output = std::ranges::find(outputs, input.name, &Port::name);
    if (output == outputs.end() && input.shape.size() > 1)
      output = std::ranges::find_if(
          outputs, [&](const ModelPort& port) { return has_shape_of(port, input); });
    if (output == outputs.end()) return std::nullopt;
    chain.output_for_input[input.name] = output->name;
  }
  if (chain.output_for_input.empty()) return std::nullopt;
  std::vector<std::string> wires;
  for (const auto& [input, output] : chain.output_for_input)
    wires.push_back(fmt::format("\"{}\" to \"{}\"", output, input));
  chain.warning = fmt::format(
      "{} and {} do not say how they are wired, so it was guessed from names and shapes: {}",
      models[first]->path.string(), models[second]->path.filename().string(),
      fmt::join(wires, ", "));
  return chain;
}

}  // namespace

std::optional<Chain> Chain::find(const std::vector<ModelPtr>& models, const fs::path& data) {
  if (models.size() != 2 || data.empty()) return std::nullopt;
  const std::vector<std::string> given = array_names(data);
  const std::optional<BundleMembers> members = find_bundle(models);
  for (const size_t first : {0, 1}) {
    const auto is_given = [&](const Port& input) {
      return std::ranges::count(given, input.name) > 0;
    };
    if (std::optional<Chain> chain = members ? declared_link(*members, models, first, 1 - first)
                                             : guessed_link(models, first, 1 - first);
        chain && !std::ranges::all_of(models[1 - first]->inputs, is_given))
      return chain;
  }
  return std::nullopt;
}

void Chain::describe(Reference& reference) const {
  reference.output_for_input = output_for_input;
  if (!warning.empty()) reference.warnings.push_back(warning);
}

Samples Chain::passed_on(const Model& first_model, const Samples& samples) const {
  Samples passed{.names = samples.names, .origin = samples.origin};
  run_samples(*runners_for(first_model, {.noise_as_inputs = true}).front(), samples, {},
              [&](size_t, const Sample& outputs) {
                Sample& sample = passed.samples.emplace_back();
                for (const auto& [input, output] : output_for_input)
                  sample.emplace(input, passed.spool.keep(outputs.at(output)));
              });
  return passed;
}

}  // namespace snugfit
