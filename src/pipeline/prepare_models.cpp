#include "pipeline/prepare_models.h"

#include <algorithm>

#include "base/error.h"
#include "graph/float_activations.h"
#include "optimize/even_out_channels.h"
#include "pipeline/conversion.h"
#include "pipeline/search.h"

namespace snugfit {
namespace {

/// Narrower weights lose far more than activations do, and scaling them could add to that.
bool asks_for_eight_bits(const WriteRequest& request) {
  const auto suits = [](const Scheme& scheme) { return scheme.is_integer() && scheme.bits == 8; };
  if (!request.compresses || is_search(request)) return false;
  if (!request.variants.empty())
    return std::ranges::all_of(request.variants, suits, &VariantRequest::scheme);
  return !request.rules.scheme || suits(*request.rules.scheme);
}

/// --inputs only judges a scheme that the user named. Without one, it guides the choices too.
bool has_data_to_fit(const WriteRequest& request) {
  return !request.calibrate.empty() ||
         (request.has_data() && !request.rules.scheme && request.variants.empty());
}

bool evens_out(const Model& source, const Format& target, const WriteRequest& request) {
  const auto is_compressed = [](const Constant& each) { return each.compression.has_value(); };
  const FormatSettings& settings = request.settings;
  return asks_for_eight_bits(request) && has_data_to_fit(request) && source.has_graph() &&
         target.rounds_activations && !settings.weight_only && !settings.standard_ops &&
         std::ranges::none_of(source.constants, is_compressed);
}

struct Transformed {
  ModelPtr model;
  std::optional<EveningResult> evened;
};

Transformed even_out(size_t index, Inputs& inputs, const Monitor& monitor) {
  const ModelPtr source = inputs.sources.models[index].model;
  const std::string& path = source->path.native();
  Graph graph = in_context(path, [&] { return source->lift(); });
  const FittedSamples samples = inputs.fitting_samples(index, graph);
  Transform transform = in_context(
      path, [&] { return even_out_channels(graph, observe(graph, samples, monitor.progress)); });
  // Only a format that keeps its ops can choose a kernel for each layer.
  if (!inputs.targets[index]->lowering.keeps_ops()) transform.float_activations.clear();
  if (transform.empty()) return {source};
  apply(transform, graph);
  set_float_activations(graph, transform.float_activations);
  return {with_graph(std::move(graph), *source),
          EveningResult{transform.evened_layers, std::ssize(transform.float_activations)}};
}

}  // namespace

void prepare_models(Inputs& inputs, const WriteRequest& request, const Monitor& monitor) {
  for (size_t i = 0; i < inputs.targets.size(); ++i) {
    const Format& target = *inputs.targets[i];
    WriteRequest own = inputs.sources.models[i].own_request(request);
    Transformed source{inputs.sources.models[i].model};
    if (evens_out(*source.model, target, own)) {
      source = even_out(i, inputs, monitor);
      own.settings.round_rows = true;  // the data has shown for which layers that is safe
    }
    in_context(source.model->path.native(), [&] {
      auto [model, float16] = model_for_format(source.model, target, own);
      Prepared& prepared = inputs.prepared.emplace_back(source.model, target, model,
                                                        target.writer(model, own.settings));
      prepared.evened = source.evened;
      prepared.float16 = std::move(float16);
    });
  }
}

}  // namespace snugfit
