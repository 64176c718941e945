#include "pipeline/loaded_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/audio.h"
#include "data/clips.h"
#include "model/bundle_members.h"
#include "pipeline/built_models.h"
#include "pipeline/conversion.h"
#include "pipeline/option_checks.h"

namespace snugfit {
namespace {

std::vector<std::string> part_names(const std::vector<Source>& sources) {
  std::vector<std::string> names;
  for (const Source& source : sources) names.push_back(source.stem);
  if (const std::optional<BundleMembers> members = find_bundle(models_of(sources)))
    for (size_t part = 0; part < members->indices.size(); ++part)
      names[members->indices[part]] = members->bundle.parts[part].role;
  return names;
}

}  // namespace

LoadedModel::LoadedModel(const fs::path& path, RunRequest request)
    : path_(path), request_(std::move(request)), sources_(open_sources({path}, request_)) {
  require_options_suit_sources(sources_.models, request_);
  // This refuses a checkpoint that cannot be run, as well as a language that it does not have.
  const std::optional<RecognizerModels> recognizer = recognizer_to_run(sources_, request_);
  if (!request_.language.empty())
    language_for(recognizer ? recognizer->recognizer() : Recognizer(), request_.language);
}

std::vector<std::string> LoadedModel::parts() const {
  return part_names(built_to_run(sources_, request_).models);
}

std::vector<std::string> LoadedModel::warnings() const {
  std::vector<std::string> all;
  for (const Source& source : sources_.models)
    std::ranges::copy(source.model->warnings, std::back_inserter(all));
  return all;
}

LoadedModel::Loaded& LoadedModel::loaded(const std::string& part) {
  if (const auto known = loaded_.find(part); known != loaded_.end()) return known->second;
  const Sources built =
      part.empty() ? built_whole(sources_, request_) : built_to_run(sources_, request_);
  const std::vector<std::string> names = part_names(built.models);
  const size_t index =
      part.empty() && names.size() == 1 ? 0 : std::ranges::find(names, part) - names.begin();
  if (index == names.size())
    fail("{}: name the part to run, as one of {}", path_.string(), fmt::join(names, ", "));
  const Source& source = built.models[index];
  return *in_context(source.model->path.native(), [&] {
    const ModelPtr model =
        with_input_shapes(as_runnable(source.model, request_), source.own_request(request_));
    Loaded made{std::move(runners_for(*model, {.stays_loaded = true}).front())};
    made.carry.emplace(request_.carry, *made.runner);
    return &(loaded_[part] = std::move(made));
  });
}

std::vector<NamedTensor> LoadedModel::run(const Sample& inputs, const std::string& part) {
  const std::scoped_lock lock(mutex_);
  auto& [runner, carry] = loaded(part);
  const Sample outputs = runner->run(sample_for(runner->inputs, *carry, {{inputs}, {"inputs"}}, 0));
  carry->remember(outputs);
  std::vector<NamedTensor> arrays;
  for (const std::string& name : runner->outputs) arrays.push_back({name, outputs.at(name)});
  return arrays;
}

void LoadedModel::reset() {
  const std::scoped_lock lock(mutex_);
  for (auto& [part, each] : loaded_) each.carry.emplace(request_.carry, *each.runner);
}

Transcriber& LoadedModel::transcriber() {
  if (transcriber_) return *transcriber_;
  const std::optional<RecognizerModels> recognizer = recognizer_to_run(sources_, request_);
  if (!recognizer)
    fail("{}: is neither a recognizer's checkpoint nor a recognizer that snugfit wrote",
         path_.string());
  return transcriber_.emplace(
      std::move(Transcriber::for_each_mode(*recognizer, {.stays_loaded = true}).front()));
}

Transcript LoadedModel::transcribe(const Samples& clip, const std::string& language) {
  return transcriber()
      .transcribe(clip, {.language = language.empty() ? request_.language : language})
      .front();
}

Transcript LoadedModel::transcribe(const fs::path& recording, const std::string& language) {
  const std::scoped_lock lock(mutex_);
  if (fs::is_directory(recording))
    fail("{}: is a folder; transcribe its clips one by one", recording.string());
  return transcribe(read_clips(recording, transcriber().recognizer().sample_rate), language);
}

Transcript LoadedModel::transcribe(std::vector<float> waveform, int sample_rate,
                                   const std::string& language) {
  const std::scoped_lock lock(mutex_);
  const auto own_rate = static_cast<int>(transcriber().recognizer().sample_rate);
  Samples clip;
  in_context("audio", [&] {
    add_clip("audio",
             resampled(std::move(waveform), sample_rate == 0 ? own_rate : sample_rate, own_rate),
             clip);
  });
  return transcribe(clip, language);
}

}  // namespace snugfit
