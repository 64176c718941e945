#include "optimize/observe.h"

#include <algorithm>

#include "codec/weight_codes.h"
#include "engine/graph_runner.h"
#include "engine/sample_failure.h"
#include "graph/float_activations.h"
#include "graph/passes/passes.h"
#include "model/graph_model.h"
#include "optimize/statistics.h"

namespace snugfit {
namespace {

constexpr size_t kMostSamples = 16;
constexpr int64_t kRows = 256;

bool is_large_weight(const Constant& weight) {
  return weight.is_weight() && weight.values.count() >= kFewestWeightsToRoundInputs;
}

bool may_change(const Constant& weight) {
  if (!is_large_weight(weight) || weight.values.dtype() != DType::Float32 || weight.compression ||
      codes_of(weight.values))
    return false;
  const Statistics found = statistics_of(weight);
  return found.finite && found.exact_kind.empty();
}

bool reads_rows(const Patches& patches) {
  return element_count(patches.kernel) == 1 && patches.groups == 1 && !patches.transposed;
}

Dense sampled_rows(const Walker& walker, const Patches& patches) {
  const auto samples = static_cast<int64_t>(walker.sample_count());
  std::vector<float> values;
  for (int64_t i = 0; i < samples; ++i) {
    const Dense own = patches.sample(walker.value(i, patches.input), divide_up(kRows, samples), i);
    values.insert(values.end(), own.values.begin(), own.values.end());
  }
  Dense rows(std::ssize(values) / patches.columns, patches.columns);
  rows.values = std::move(values);
  return rows;
}

}  // namespace

std::vector<ObservedInput> observe(Graph graph, const FittedSamples& samples,
                                   const StepProgress& progress) {
  const GraphModel model(graph);
  if (std::ranges::none_of(model.constants, is_large_weight)) return {};
  graph_tools().infer_types(graph);
  fix_random_ops(graph);
  widen_to_float32(graph, /*round=*/false);
  remove_dead_code(graph);
  std::vector<Sample> chosen;
  std::vector<std::string> names;
  const size_t count = std::min(kMostSamples, samples.samples.size());
  for (size_t i = 0; i < count; ++i) {
    chosen.push_back(widened(samples.samples[i * samples.samples.size() / count]));
    names.push_back(samples.names[i * samples.samples.size() / count]);
  }
  Walker walker(graph, std::move(chosen));
  const std::vector<Stage> stages = find_stages(graph, model);
  std::vector<ObservedInput> observed;
  for (int64_t done = 0; const Stage& stage : stages) {
    if (progress) progress("observing", ++done, std::ssize(stages));
    if (!reads_rows(stage.patches)) continue;
    std::vector<Constant> weights;
    for (const Layer& layer : stage.layers)
      if (!layer.is_shared && may_change(model.constants[layer.weight]))
        weights.push_back(model.constants[layer.weight]);
    if (weights.empty()) continue;
    naming_samples(names, [&] { walker.advance(stage.position); });
    observed.push_back({stage.patches.input, static_cast<int>(stage.patches.kernel.size()),
                        std::move(weights), sampled_rows(walker, stage.patches)});
  }
  return observed;
}

}  // namespace snugfit
