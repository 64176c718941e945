#include "pipeline/chain.h"

#include <algorithm>

#include "data/carry.h"

namespace snugfit {
namespace {

bool has_shape_of(const ModelPort& a, const ModelPort& b) {
  return std::ranges::equal(a.sizes, b.sizes, [](const SizeChoice& x, const SizeChoice& y) {
    return x.fixed_size() == y.fixed_size() || x.fixed_size() < 0 || y.fixed_size() < 0;
  });
}

std::optional<Chain> link(const std::vector<ModelPtr>& models, size_t first, size_t second) {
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
  return chain.output_for_input.empty() ? std::nullopt : std::optional(chain);
}

}  // namespace

std::optional<Chain> Chain::find(const std::vector<ModelPtr>& models, const fs::path& data) {
  if (models.size() != 2 || data.empty()) return std::nullopt;
  const std::vector<std::string> given = array_names(data);
  for (const size_t first : {0, 1}) {
    const auto is_given = [&](const Port& input) {
      return std::ranges::count(given, input.name) > 0;
    };
    if (std::optional<Chain> chain = link(models, first, 1 - first);
        chain && !std::ranges::all_of(models[1 - first]->inputs, is_given))
      return chain;
  }
  return std::nullopt;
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
