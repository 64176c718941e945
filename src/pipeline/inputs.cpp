#include "pipeline/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/carry.h"
#include "data/clips.h"
#include "data/held_out.h"
#include "data/transcripts.h"
#include "model/bundle_members.h"
#include "model/port_names.h"
#include "pipeline/conversion.h"
#include "speech/recorded_inputs.h"

namespace snugfit {
namespace {

constexpr size_t kMostHeldOut = 64;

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

/// For samples that have every input already, states included, under the names of the source.
FittedSamples renamed_for(const Samples& samples, const Graph& graph) {
  std::vector<TypedName> inputs;
  for (const std::string& name : graph.main.inputs) inputs.push_back({name, graph.type_of(name)});
  FittedSamples all{.names = samples.names};
  for (const Sample& sample : samples.samples) {
    std::vector<std::string> names;
    for (const auto& [name, value] : sample) names.push_back(name);
    Sample renamed;
    for (const auto& [name, own] : pair_names(names, graph.main.inputs))
      renamed.emplace(own, sample.at(name));
    all.samples.push_back(fit_sample(renamed, inputs));
  }
  return all;
}

Samples first_of(Samples samples, size_t most) {
  samples.samples.resize(std::min(samples.samples.size(), most));
  samples.names.resize(samples.samples.size());
  return samples;
}

}  // namespace

Inputs::Inputs(CheckedSources models, const WriteRequest& request, const Monitor& monitor)
    : CheckedSources(std::move(models)), request_(request), monitor_(monitor) {}

const std::vector<ModelPtr>& Inputs::runnable() {
  if (runnable_.empty())
    for (const Source& source : sources.models)
      runnable_.push_back(
          with_input_shapes(as_runnable(source.model, request_), source.own_request(request_)));
  return runnable_;
}

void Inputs::find_groups() {
  const fs::path& data = request_.calibrate.empty() ? request_.inputs : request_.calibrate;
  const std::optional<BundleMembers> members = find_bundle(runnable());
  if (members && members->bundle.recognizer && holds_clips(data)) {
    recognizer_ = RecognizerModels::of(members->of(runnable_),
                                       sources.models[members->indices.front()].vocabulary);
    language_for(recognizer_->recognizer(), request_.language);
    groups_.push_back(members->indices);
  } else if (chain_ = Chain::find(runnable_, data); chain_) {
    groups_.push_back({chain_->first, chain_->second});
  }
}

std::vector<Group> Inputs::groups() {
  if (!groups_.empty()) return groups_;
  if (has_data()) find_groups();
  const Group joined = groups_.empty() ? Group() : groups_.front();
  for (size_t model = 0; model < targets.size(); ++model)
    if (std::ranges::count(joined, model) == 0) groups_.push_back({model});
  return groups_;
}

bool Inputs::is_recognizer(const Group& group) const {
  return recognizer_ && group == groups_.front();
}

Samples Inputs::read(const Group& group, const fs::path& path, size_t fewest) {
  Samples samples;
  if (is_recognizer(group)) {
    const int64_t sample_rate = recognizer_->recognizer().sample_rate;
    samples = read_clips(path, sample_rate);
    // A fault in a transcript is found before any long work. Fitting alone needs none.
    if (path == request_.inputs || request_.inputs.empty() || request_.searches_by_words())
      read_transcripts(samples);
    if (samples.samples.size() < fewest) samples = cut_into_more_clips(samples, sample_rate);
  } else {
    const Model& source = *runnable()[group.front()];
    const auto runner = in_context(source.path.native(),
                                   [&] { return std::move(runners_for(source, {}).front()); });
    samples = read_samples(path, runner->inputs, source.path,
                           /*splits_batches=*/path == request_.calibrate);
  }
  if (samples.samples.size() >= fewest) return samples;
  if (request_.searches_by_words())
    fail(
        "{}: has {}, but --max-wer needs {} or more here, to check its result on clips that the "
        "search has not seen",
        samples.origin, count_text(std::ssize(samples.samples), "clip"), fewest);
  fail(
      "{}: has one sample, but calibration needs two or more, to check its fit on one that it has "
      "not seen",
      samples.origin);
}

Inputs::Split Inputs::split_data(const Group& group) {
  const bool by_words = request_.searches_by_words();
  const bool are_steps = !is_recognizer(group) &&
                         (!request_.carry.empty() || !runnable()[group.front()]->states.empty());
  if (request_.calibrate.empty()) {
    const Samples all = read(group, request_.inputs, by_words ? 2 : 1);
    if (!by_words) return {.fitting = all, .judging = all};
    const auto [seen, unseen] = hold_out(all, {.one_in = 2, .are_steps = are_steps});
    return {.fitting = seen, .searching = seen, .judging = unseen};
  }
  const bool judges_too = request_.inputs.empty();
  Samples rest = read(group, request_.calibrate, by_words && judges_too ? 3 : 2);
  Split split;
  if (!judges_too) split.judging = read(group, request_.inputs, 1);
  if (by_words && judges_too) {
    SplitSamples parts = hold_out(rest, {.one_in = 3, .are_steps = are_steps});
    rest = std::move(parts.kept);
    split.judging = std::move(parts.held_out);
  }
  if (by_words && rest.samples.size() < 2) fail("{}: has too few clips for --max-wer", rest.origin);
  SplitSamples parts = hold_out(rest, by_words ? HoldOut{.one_in = 2, .are_steps = are_steps}
                                               : HoldOut{8, kMostHeldOut, are_steps});
  split.fitting = std::move(parts.kept);
  split.held_out = first_of(parts.held_out, kMostHeldOut);
  if (by_words)
    split.searching = std::move(parts.held_out);
  else if (judges_too)
    split.judging = std::move(parts.held_out);
  return split;
}

const Inputs::Split& Inputs::split_of(const Group& group) {
  std::optional<Split>& split = data_[group].split;
  if (!split) split = split_data(group);
  return *split;
}

VerifyResult Inputs::compare(std::optional<Judge>& judge, const Group& group,
                             const Samples& samples, const std::vector<ModelPtr>& written,
                             double margin, const Judge::WantsLayer& wants_layer) {
  if (!judge) {
    Reference reference{.vocabulary = sources.models[group.front()].vocabulary};
    for (const size_t model : group) reference.models.push_back(runnable()[model]);
    if (chain_ && group.size() > 1) chain_->describe(reference);
    judge.emplace(std::move(reference), samples, request_, monitor_);
  }
  if (request_.max_wer) judge->set_word_limit({request_.max_wer->added_rate, margin});
  std::vector<ModelPtr> candidate;
  for (const ModelPtr& model : written) candidate.push_back(as_runnable(model, request_));
  return judge->compare(candidate, wants_layer);
}

VerifyResult Inputs::judge(const Group& group, const std::vector<ModelPtr>& written,
                           const Judge::WantsLayer& wants_layer) {
  return compare(data_[group].judge, group, split_of(group).judging, written, 0, wants_layer);
}

VerifyResult Inputs::judge_candidate(const Group& group, const std::vector<ModelPtr>& written,
                                     double margin) {
  const std::optional<Samples>& own = split_of(group).searching;
  if (!own) return judge(group, written);
  return compare(data_[group].search_judge, group, *own, written, margin, {});
}

void Inputs::record_recognizer(const Group& group) {
  GroupData& data = data_[group];
  if (!data.fitting_by_part.empty()) return;
  const Split& split = split_of(group);
  Transcriber transcriber = std::move(Transcriber::for_each_mode(*recognizer_, {}).front());
  const auto record = [&](const Samples& clips) {
    return record_part_inputs(
        transcriber, clips,
        {.language = request_.language, .progress = [&](size_t done, size_t total) {
           if (monitor_.progress)
             monitor_.progress("transcribing", static_cast<int64_t>(done),
                               static_cast<int64_t>(total));
         }});
  };
  // Without --calibrate, the samples only weigh the errors of weights, for which a few will do.
  constexpr size_t kClipsForWeighing = 24;
  const bool calibrates = !request_.calibrate.empty();
  data.fitting_by_part =
      record(calibrates ? split.fitting : first_of(split.fitting, kClipsForWeighing));
  data.held_out_by_part = calibrates ? record(split.held_out) : std::vector<Samples>(group.size());
}

FittedSamples Inputs::samples_for(size_t model, const Graph& graph, Samples Split::* given,
                                  std::vector<Samples> GroupData::* by_part) {
  const std::vector<Group> all = groups();
  const Group& group = *std::ranges::find_if(
      all, [&](const Group& each) { return std::ranges::count(each, model) > 0; });
  const size_t part = std::ranges::find(group, model) - group.begin();
  const Samples& samples = split_of(group).*given;
  if (is_recognizer(group)) record_recognizer(group);
  return in_context(sources.models[model].model->path.native(), [&] {
    if (is_recognizer(group)) return renamed_for((data_[group].*by_part)[part], graph);
    return fitted(part == 0 ? samples : chain_->passed_on(*runnable_[group.front()], samples),
                  *runnable_[model], graph, request_.carry);
  });
}

const FloatRun& Inputs::float_run(size_t model) {
  if (const auto known = float_runs_.find(model); known != float_runs_.end()) return known->second;
  const Prepared& own = prepared[model];
  const std::string& path = own.source->path.native();
  const bool calibrates = !request_.calibrate.empty();
  Graph graph = in_context(path, [&] {
    return graph_for_fitting(own.source, *own.model, own.format,
                             sources.models[model].own_request(request_));
  });
  FittedSamples fitting = fitting_samples(model, graph);
  FittedSamples held_out =
      calibrates ? samples_for(model, graph, &Split::held_out, &GroupData::held_out_by_part)
                 : FittedSamples();
  return *in_context(path, [&] {
    return &float_runs_
                .try_emplace(model, std::move(graph), *own.model, std::move(fitting),
                             std::move(held_out), calibrates, monitor_.progress)
                .first->second;
  });
}

}  // namespace snugfit
