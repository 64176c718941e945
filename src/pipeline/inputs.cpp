#include "pipeline/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "data/carry.h"
#include "model/port_names.h"
#include "pipeline/conversion.h"

namespace snugfit {
namespace {

/// Each input gets its array. Carried states are those that the float model gives.
FittedSamples fitted(const Samples& samples, const Model& source, const Graph& graph,
                     const std::vector<CarryRule>& carry_rules) {
  const std::unique_ptr<Runner> runner =
      std::move(runners_for(source, {.noise_as_inputs = true}).front());
  std::vector<TypedName> inputs;
  for (const std::string& name : graph.main.inputs) inputs.push_back({name, graph.type_of(name)});
  const auto own_names = pair_names(names_of(runner->inputs), graph.main.inputs);
  Carry carry(carry_rules, *runner);
  Spool spool;
  FittedSamples all{.names = samples.names};
  for (size_t i = 0; i < samples.samples.size(); ++i) {
    const Sample sample = sample_for(runner->inputs, carry, samples, i);
    in_context(samples.names[i], [&] {
      if (!carry.empty()) carry.remember(runner->run(sample));
      Sample renamed;
      for (const auto& [name, own] : own_names)
        renamed.emplace(own, carry.empty() ? sample.at(name) : spool.keep(sample.at(name)));
      all.samples.push_back(fit_sample(renamed, inputs));
    });
  }
  return all;
}

}  // namespace

Inputs::Inputs(PreparedModels models, const WriteRequest& request, const Monitor& monitor)
    : PreparedModels(std::move(models)),
      request_(request),
      monitor_(monitor),
      data_(sources.models.size()) {}

const std::vector<ModelPtr>& Inputs::runnable() {
  if (runnable_.empty()) {
    for (const Source& source : sources.models)
      runnable_.push_back(
          with_input_shapes(as_runnable(source.model, request_), source.own_request(request_)));
    chain_ =
        Chain::find(runnable_, request_.calibrate.empty() ? request_.inputs : request_.calibrate);
  }
  return runnable_;
}

const std::optional<Chain>& Inputs::chain() {
  runnable();
  return chain_;
}

std::vector<Group> Inputs::groups() {
  if (has_data() && chain()) return {{chain()->first, chain()->second}};
  std::vector<Group> groups;
  for (size_t model = 0; model < prepared.size(); ++model) groups.push_back({model});
  return groups;
}

VerifyResult Inputs::judge(const Group& group, const std::vector<ModelPtr>& written,
                           const Judge::WantsLayer& wants_layer) {
  std::optional<Judge>& judge = data_[group.front()].judge;
  if (!judge) {
    Reference reference{.vocabulary = sources.models[group.front()].vocabulary};
    for (const size_t model : group) reference.models.push_back(runnable()[model]);
    if (group.size() > 1) reference.output_for_input = chain()->output_for_input;
    judge.emplace(std::move(reference), judging_samples(group.front()), request_, monitor_);
  }
  std::vector<ModelPtr> candidate;
  for (const ModelPtr& model : written) candidate.push_back(as_runnable(model, request_));
  return judge->compare(candidate, wants_layer);
}

Samples Inputs::read(size_t model, const fs::path& path) {
  const auto& link = chain();
  if (link && model == link->second)
    return link->passed_on(*runnable_[link->first], read(link->first, path));
  const Model& source = *runnable_[model];
  const auto runner =
      in_context(source.path.native(), [&] { return std::move(runners_for(source, {}).front()); });
  return read_samples(path, runner->inputs, source.path,
                      /*splits_batches=*/path == request_.calibrate);
}

void Inputs::split_calibration_data(size_t model) {
  constexpr size_t kMostHeldOut = 64;
  Data& data = data_[model];
  if (data.fitting) return;
  const Samples all = read(model, request_.calibrate);
  const size_t count = all.samples.size();
  if (count < 2)
    fail(
        "{}: has one sample, but calibration needs two or more, to check its fit on one that it "
        "has not seen",
        all.origin);
  // Spread evenly; but steps that carry a state stay in order, so the last ones are held out.
  const bool are_steps = !request_.carry.empty() || !runnable_[model]->states.empty();
  const size_t held = std::clamp<size_t>(count / 8, 1, kMostHeldOut);
  data.fitting = data.held_out = Samples{
      .origin = fmt::format("the held-out part of {}", all.origin), .recordings = all.recordings};
  for (size_t i = 0; i < count; ++i) {
    const bool is_held = are_steps ? i + held >= count : (i + 1) * held / count > i * held / count;
    Samples& part = is_held ? *data.held_out : *data.fitting;
    part.samples.push_back(all.samples[i]);
    part.names.push_back(all.names[i]);
  }
}

const Samples& Inputs::judging_samples(size_t model) {
  Data& data = data_[model];
  if (request_.inputs.empty()) split_calibration_data(model);
  if (!data.judging)
    data.judging = request_.inputs.empty() ? data.held_out : read(model, request_.inputs);
  return *data.judging;
}

const FloatRun& Inputs::float_run(size_t model) {
  Data& data = data_[model];
  if (data.run) return *data.run;
  const Prepared& own = prepared[model];
  const bool calibrates = !request_.calibrate.empty();
  if (calibrates) split_calibration_data(model);
  const Samples& samples = calibrates ? *data.fitting : judging_samples(model);
  return *in_context(own.source->path.native(), [&] {
    Graph graph = graph_for_fitting(own.source, *own.model, own.format,
                                    sources.models[model].own_request(request_));
    const auto fit = [&](const Samples& given) {
      return fitted(given, *runnable_[model], graph, request_.carry);
    };
    FittedSamples fitting = fit(samples);
    FittedSamples held_out = calibrates ? fit(*data.held_out) : FittedSamples();
    return &data.run.emplace(std::move(graph), *own.model, std::move(fitting), std::move(held_out),
                             calibrates, monitor_.progress);
  });
}

}  // namespace snugfit
