#include "optimize/sensitivity.h"

#include <algorithm>
#include <unordered_map>

#include "codec/codec.h"
#include "codec/fit_to_inputs.h"

namespace snugfit {

std::map<size_t, double> measure_sensitivities(const FloatRun& run, const Model& model,
                                               const std::map<size_t, Encoding>& probes,
                                               bool calibrated, const StepProgress& progress) {
  Graph graph = run.graph();
  std::unordered_map<std::string, size_t> unprobed;
  for (const auto& [index, encoding] : probes) unprobed[model.constants[index].name] = index;
  std::unordered_map<size_t, std::pair<size_t, Layer>> layers;
  for (size_t stage = 0; calibrated && stage < run.stages().size(); ++stage)
    for (const Layer& layer : run.stages()[stage].layers)
      layers.emplace(layer.weight, std::pair{stage, layer});

  // One walker goes through the float model; at each weight, a copy of it runs on to the end.
  Walker shared(graph, {run.samples().begin(),
                        run.samples().begin() + static_cast<ptrdiff_t>(run.probe_count())});
  std::map<size_t, double> sensitivities;
  std::pair<size_t, std::vector<InputMoments>> moments{SIZE_MAX, {}};
  for (size_t position = 0; position < graph.main.nodes.size(); ++position) {
    for (const std::string& name : names_read_by(graph.main.nodes[position])) {
      const auto entry = unprobed.extract(name);
      if (!entry) continue;
      const Tensor& weight = model.constants[entry.mapped()].values;
      const Encoding& encoding = probes.at(entry.mapped());
      if (graph.constants.at(name).shape() != weight.shape()) continue;
      ErrorSums plain;
      Encoded encoded = encode(weight, encoding, &plain);
      const auto found = layers.find(entry.mapped());
      if (found != layers.end() &&
          encoding.layout == model.constants[entry.mapped()].weight_layout()) {
        const size_t stage = found->second.first;
        if (moments.first != stage) moments = {stage, run.moments(stage, nullptr)};
        encoded = fit_to_inputs(weight, encoding, moments.second, false, Effort::Quick).encoded;
      }
      shared.advance(position);
      const Tensor original =
          std::exchange(graph.constants.at(name), cast(decode(std::move(encoded)), DType::Float32));
      Walker probe = shared;
      sensitivities[entry.mapped()] =
          run.error(probe, false) / std::max(plain.relative() * plain.relative(), 1e-12);
      graph.constants.at(name) = original;
      if (progress)
        progress("measuring sensitivity", std::ssize(sensitivities), std::ssize(probes));
    }
  }
  return sensitivities;
}

}  // namespace snugfit
