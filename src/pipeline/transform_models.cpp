#include "pipeline/transform_models.h"

#include <algorithm>
#include <map>

#include "formats/formats.h"
#include "graph/float_activations.h"
#include "model/graph_model.h"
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

/// The runtimes that we do not emulate, ONNX Runtime and MNN, both do so.
bool rounds_activations(const Format& format, const FormatSettings& settings) {
  return format.has_graph && format.emulated_runtime.empty() && !settings.weight_only &&
         !settings.standard_ops;
}

/// A model that stands for the source, with this graph.
ModelPtr with_graph(Graph graph, const Model& source) {
  const Format* own = format_of(source);
  const std::shared_ptr<Model> model =
      own != nullptr && own->lowering.keeps_ops()
          ? own->lowering.lower(std::move(graph), {}, graph_tools())
          : std::make_shared<GraphModel>(std::move(graph));
  model->format = source.format;
  model->path = source.path;
  model->files = source.files;
  model->warnings = source.warnings;
  model->minimum_os = source.minimum_os;
  std::map<std::string, std::vector<std::string>> aliases;
  for (const Constant& constant : source.constants) aliases[constant.name] = constant.aliases;
  for (Constant& constant : model->constants) constant.aliases = aliases[constant.name];
  return model;
}

void transform_model(size_t index, Inputs& inputs, const WriteRequest& request,
                     const Monitor& monitor) {
  Prepared& prepared = inputs.prepared[index];
  const Model& source = *prepared.source;
  const auto is_compressed = [](const Constant& each) { return each.compression.has_value(); };
  if (!source.has_graph() || !rounds_activations(prepared.format, request.settings) ||
      std::ranges::any_of(source.constants, is_compressed))
    return;
  Graph graph = source.lift();
  Transform transform = even_out_channels(
      graph, observe(graph, inputs.fitting_samples(index, graph), monitor.progress));
  // Only a format that keeps its ops can choose a kernel for each layer.
  if (!prepared.format.lowering.keeps_ops()) transform.float_activations.clear();
  if (!transform.empty()) {
    apply(transform, graph);
    set_float_activations(graph, transform.float_activations);
    prepared.source = with_graph(std::move(graph), source);
    Converted converted = model_for_format(prepared.source, prepared.format, request);
    prepared.model = converted.model;
    inputs.float16[index] = std::move(converted.float16);
    prepared.statistics = StatisticsCache(prepared.model);
    prepared.evened = {transform.evened_layers, std::ssize(transform.float_activations)};
  }
  // The data has shown which layers can have whole rows of activations rounded.
  FormatSettings settings = request.settings;
  settings.round_rows = true;
  prepared.writer = prepared.format.writer(prepared.model, settings);
}

}  // namespace

void transform_models(Inputs& inputs, const WriteRequest& request, const Monitor& monitor) {
  if (!asks_for_eight_bits(request) || !has_data_to_fit(request)) return;
  for (size_t i = 0; i < inputs.prepared.size(); ++i)
    transform_model(i, inputs, inputs.sources.models[i].own_request(request), monitor);
}

}  // namespace snugfit
