#include "verify/judge.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/cast.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "data/carry.h"
#include "data/clips.h"
#include "data/synthetic_samples.h"
#include "model/bundle_members.h"
#include "model/port_names.h"
#include "speech/guessed_ctc.h"
#include "verify/divergence.h"
#include "verify/verdict.h"
#include "verify/word_errors.h"

namespace snugfit {
namespace {

std::vector<std::unique_ptr<Runner>> seeded_runners(const Model& model) {
  return in_context(model.path.native(),
                    [&] { return runners_for(model, {.noise_as_inputs = true}); });
}

/// Synthetic inputs must suit both models, of which one may have had its sizes fixed.
void take_fixed_sizes(Runner& reference, const Runner& candidate) {
  for (const auto& [name, other] :
       pair_names(names_of(reference.inputs), names_of(candidate.inputs))) {
    auto& dims = std::ranges::find(reference.inputs, name, &TypedName::name)->type.dims;
    const auto& fixed = std::ranges::find(candidate.inputs, other, &TypedName::name)->type.dims;
    for (size_t axis = 0; dims && fixed && dims->size() == fixed->size() && axis < dims->size();
         ++axis)
      if (!(*dims)[axis].is_known() && (*fixed)[axis].is_known()) (*dims)[axis] = (*fixed)[axis];
  }
}

/// A runner's graph shows fp16 arithmetic as casts to fp16 and back.
bool rounds_to_float16(const Runner& runner) {
  return runner.graph() != nullptr &&
         std::ranges::any_of(runner.graph()->main.nodes, [](const Node& node) {
           return node.is("Cast") && onnx_type(node.integer("to", 0)) == DType::Float16;
         });
}

/// A language model has a vocab.json too, but takes token ids.
bool may_take_sound(const std::vector<TypedName>& inputs) {
  const auto holds_floats = [](const TypedName& input) {
    return is_float(input.type.dtype.value_or(DType::Bool));
  };
  return std::ranges::any_of(inputs, holds_floats) &&
         std::ranges::all_of(inputs, [&](const TypedName& input) {
           return holds_floats(input) || input.type.sizes().value_or(Shape{}).size() < 2 ||
                  lowercase(input.name).find("mask") != std::string::npos;
         });
}

bool holds_lengths(const std::string& name, const Tensor& value) {
  return is_integer(value.dtype()) && value.rank() < 2 &&
         lowercase(name).find("len") != std::string::npos;
}

}  // namespace

/// One run of a candidate, in one mode of its runtime.
class Judge::Trial {
 public:
  /// `mode` is empty if the runtime has only one.
  Trial(const Judge& judge, const std::vector<ModelPtr>& models, const Runners& runners,
        std::string mode)
      : judge_(judge), runners_(runners), mode_(std::move(mode)) {
    for (size_t part = 0; part < runners.size(); ++part)
      in_context(models[part]->path.native(), [&] { run(part); });
  }

  /// Adds what it found, and says whether the inputs showed anything.
  bool add_to(VerifyResult& result, const Limits& limits) {
    const bool has_words = std::ranges::any_of(judge_.words_, std::not_fn(&Words::empty));
    for (const std::string& name : missing_)
      result.failures.push_back(fmt::format("the candidate lacks the output \"{}\"", name));
    for (const std::string& name : unmatched_)
      result.warnings.push_back(fmt::format("only the candidate has the output \"{}\"", name));
    for (Output& output : outputs_) {
      const bool is_last = output.part + 1 == runners_.size();
      const bool gives_words = is_last && has_words && output.expected.name == judge_.scores_;
      output.is_passed_on = !is_last && passes_on(output.expected.name);
      add_output(output, limits, !output.is_passed_on && (limits.is_given || !gives_words), result);
    }
    if (judge_.vocabulary_)
      judge_words(judge_.by_recording(words_), limits, judge_.request_.max_wer, mode_, result);
    return has_words || shows_something();
  }

  /// The error of the outputs that the app reads.
  double error() const {
    std::vector<Comparison> read;
    for (const Output& output : outputs_)
      if (!output.is_passed_on) read.push_back(output.found);
    return largest_error(read);
  }

  std::string first_layer(const Limits& limits) const {
    const auto badness = [](const Output& output) {
      return std::tuple(output.found.new_non_finite > 0, is_broken(output.found),
                        output.found.verdict == Verdict::Failed,
                        std::fmax(output.found.error, 0.0));
    };
    if (outputs_.empty()) return {};
    const Comparison& worst = std::ranges::max_element(outputs_, {}, badness)->found;
    const std::vector<std::string>& names = judge_.runs_.front().samples.names;
    const std::string& name = is_broken(worst) ? worst.first_broken_sample : worst.worst_sample;
    const size_t sample =
        std::min<size_t>(std::ranges::find(names, name) - names.begin(), names.size() - 1);
    const double threshold = worst.new_non_finite > 0
                                 ? HUGE_VAL
                                 : std::fmin(limits.relative_error, worst.worst_error / 10);
    for (size_t part = 0; part < runners_.size(); ++part)
      if (std::string layer = first_layer_of(part, sample, threshold); !layer.empty()) return layer;
    return {};
  }

 private:
  struct Output {
    size_t part;
    const ExpectedOutput& expected;
    std::string own_name;
    OutputCheck check;
    Comparison found;
    bool is_passed_on = false;
  };

  bool passes_on(const std::string& output) const {
    return std::ranges::any_of(judge_.reference_.output_for_input,
                               [&](const auto& link) { return link.second == output; });
  }

  void run(size_t part) {
    const ReferenceRun& reference = judge_.runs_[part];
    Runner& runner = *runners_[part];
    const auto own_names = pair_names(reference.runner->outputs, runner.outputs);
    std::set<std::string> unmatched(runner.outputs.begin(), runner.outputs.end());
    const size_t first = outputs_.size();
    for (const ExpectedOutput& expected : reference.outputs) {
      const auto own = own_names.find(expected.name);
      if (own == own_names.end()) {
        if (passes_on(expected.name) && part == 0)
          fail<CheckFailed>("lacks the output \"{}\", which the next model takes", expected.name);
        missing_.push_back(expected.name);
        continue;
      }
      outputs_.push_back({part, expected, own->second, OutputCheck(expected)});
      unmatched.erase(own->second);
    }
    unmatched_.insert(unmatched_.end(), unmatched.begin(), unmatched.end());

    const Samples samples = reference.renamed_for(
        runner, part == 0 ? reference.samples : judge_.passed_on(first_outputs_));
    run_samples(runner, samples, reference.carry, [&](size_t i, const Sample& results) {
      Sample named;
      for (Output& output : std::span(outputs_).subspan(first)) {
        const std::string& name = output.expected.name;
        named.emplace(name, results.at(output.own_name));
        output.check.add(reference.values[i].at(name), named.at(name), samples.names[i]);
      }
      if (part + 1 < runners_.size()) {
        for (auto& [name, value] : named) value = spool_.keep(value);
        first_outputs_.push_back(std::move(named));
      } else if (judge_.vocabulary_) {
        words_.push_back(judge_.words_in(part == 0 ? named : first_outputs_[i], named));
      }
      judge_.report("comparing", i + 1, samples.samples.size());
    });
  }

  void add_output(Output& output, const Limits& limits, bool decides, VerifyResult& result) const {
    Finding finding = output.check.finding(limits, decides);
    Comparison& found = finding.comparison;
    if (output.part + 1 < runners_.size()) found.name.insert(0, "first/");
    // A length that never changes is as it should be.
    if (!counts(output)) {
      finding.doubts.clear();
      if (found.verdict == Verdict::NothingShown) found.verdict = Verdict::Passed;
    }
    output.found = found;
    add_finding(finding, mode_, result);
  }

  /// Whether the output is evidence about the model. If there are weights, it must depend on one.
  bool counts(const Output& output) const {
    return output.expected.traits.is_learned ||
           std::ranges::none_of(
               outputs_, [](const Output& other) { return other.expected.traits.is_learned; });
  }

  bool shows_something() const {
    bool shows = false;
    for (const Output& output : outputs_) {
      if (!counts(output)) continue;
      // An output of NaNs alone was not compared, whatever the other outputs show.
      const Variation& variation = output.expected.variation;
      if (variation.values > 0 && variation.usable_values == 0) return false;
      shows = shows || output.found.verdict == Verdict::Passed;
    }
    return shows;
  }

  /// Both sides get the reference's inputs and states, so that what differs arises within this
  /// step.
  std::string first_layer_of(size_t part, size_t sample, double threshold) const {
    const ReferenceRun& reference = judge_.runs_[part];
    const Runner& candidate = *runners_[part];
    if (reference.runner->graph() == nullptr || candidate.graph() == nullptr) return {};
    const auto inputs = [&](const Runner& runner) {
      Carry carry(reference.carry, runner);
      if (sample > 0 && !carry.empty()) carry.remember(reference.values[sample - 1]);
      return sample_for(runner.inputs, carry, reference.renamed_for(runner, reference.samples),
                        sample);
    };
    return first_divergence(*reference.runner->graph(), inputs(*reference.runner),
                            *candidate.graph(), inputs(candidate), threshold);
  }

  const Judge& judge_;
  const Runners& runners_;
  std::string mode_;
  std::vector<Output> outputs_;
  std::vector<std::string> missing_;
  std::vector<std::string> unmatched_;
  Spool spool_;
  std::vector<Sample> first_outputs_;
  std::vector<Words> words_;
};

Judge::Judge(Reference reference, std::optional<Samples> samples, JudgeRequest request,
             const Monitor& monitor)
    : reference_(std::move(reference)),
      given_(std::move(samples)),
      request_(std::move(request)),
      monitor_(monitor),
      warnings_(reference_.warnings) {}

void Judge::report(std::string_view stage, size_t done, size_t total) const {
  if (monitor_.progress)
    monitor_.progress(stage, static_cast<int64_t>(done), static_cast<int64_t>(total));
}

Samples Judge::first_samples(Runner& reference, const Runner& candidate) {
  take_fixed_sizes(reference, candidate);
  const fs::path& path = reference_.models.front()->path;
  if (given_) return *given_;
  if (!request_.inputs.empty()) return read_samples(request_.inputs, reference.inputs, path);
  return in_context(path.native(),
                    [&] { return synthetic_samples(reference, request_.carry, warnings_); });
}

Samples Judge::passed_on(const std::vector<Sample>& first_outputs) const {
  const Samples& first = runs_.front().samples;
  Samples passed{.names = first.names, .origin = first.origin, .synthetic = first.synthetic};
  for (const Sample& outputs : first_outputs) {
    Sample& sample = passed.samples.emplace_back();
    for (const auto& [input, output] : reference_.output_for_input)
      sample.emplace(input, outputs.at(output));
  }
  return passed;
}

void Judge::run_reference(const Runner& candidate) {
  for (const ModelPtr& model : reference_.models) {
    std::unique_ptr<Runner> runner = std::move(seeded_runners(*model).front());
    const bool is_first = runs_.empty();
    Samples samples =
        is_first ? first_samples(*runner, candidate) : passed_on(runs_.front().values);
    const size_t count = samples.samples.size();
    in_context(model->path.native(), [&] {
      runs_.emplace_back(std::move(runner), std::move(samples),
                         is_first ? request_.carry : std::vector<CarryRule>(), request_.kinds,
                         [&](size_t done) { report("running the reference", done, count); });
    });
  }
  find_recognizer();
  if (request_.max_wer && !vocabulary_)
    fail("--max-wer needs a recognizer with its vocabulary, and speech to run it on");
  if (!request_.language.empty())
    fail("--language needs a recognizer that snugfit built, and speech to run it on");
}

void Judge::find_recognizer() {
  const ReferenceRun& last = runs_.back();
  const fs::path beside = reference_.models.front()->path.parent_path() / "vocab.json";
  const bool has_sequences = std::ranges::any_of(last.values.front(), [](const auto& output) {
    return output.second.rank() >= 2 && is_float(output.second.dtype());
  });
  if (last.samples.synthetic || !has_sequences || !may_take_sound(runs_.front().runner->inputs) ||
      (!reference_.vocabulary && !fs::is_regular_file(beside)))
    return;
  try {
    const std::optional<Membership> member = membership_of(*reference_.models.front());
    const bool is_declared = member && member->bundle.recognizer;
    if (is_declared && member->bundle.recognizer->decoding != Decoding::Ctc) return;
    vocabulary_ = as_sentencepiece(parse_vocabulary(
        reference_.vocabulary ? reference_.vocabulary()
                              : std::string(text_of(MappedFile(beside).span())),
        is_declared ? member->bundle.recognizer->vocabulary_form : VocabularyForm::JsonList));
  } catch (const Error& error) {
    warnings_.push_back(fmt::format("no words are compared, since {} cannot be used: {}",
                                    reference_.vocabulary ? "the vocabulary" : beside.string(),
                                    error.what()));
    return;
  }
  for (const ExpectedOutput& output : last.outputs)
    if (could_be_ctc_scores(last.values.front().at(output.name), *vocabulary_) &&
        !output.is_kind_given)
      scores_ = output.name;
  if (scores_.empty()) return vocabulary_.reset();
  truths_ = read_transcripts(runs_.front().samples);
  OutputTraits& traits =
      std::ranges::find(runs_.back().outputs, scores_, &ExpectedOutput::name)->traits;
  if (traits.kind != OutputKind::Probabilities) traits.kind = OutputKind::Scores;
  for (size_t i = 0; i < last.values.size(); ++i)
    words_.push_back(words_in(runs_.front().values[i], last.values[i]));
}

Words Judge::words_in(const Sample& first, const Sample& last) const {
  Shape lengths;
  for (const Sample* outputs : {&first, &last})
    for (const auto& [name, value] : *outputs)
      if (holds_lengths(name, value)) lengths = to_integers(value);
  if (!last.contains(scores_)) return {};
  return words_of(guessed_ctc_text(last.at(scores_), lengths, *vocabulary_));
}

std::vector<HeardClip> Judge::by_recording(const std::vector<Words>& candidate) const {
  const Samples& samples = runs_.front().samples;
  const auto recording_of = [&](size_t i) {
    const auto found = samples.recordings.find(samples.names[i]);
    return found != samples.recordings.end() ? found->second : Recording();
  };
  std::vector<HeardClip> clips;
  for (size_t i = 0; i < candidate.size();) {
    // Calibration may have kept only some windows of a recording for the check.
    const Recording recording = recording_of(i);
    const size_t last = i + recording.pieces - 1;
    const bool is_whole = !recording.file.empty() && last < candidate.size() &&
                          recording_of(last).file == recording.file;
    HeardClip& clip = clips.emplace_back();
    clip.name = is_whole ? recording.file.filename().string() : samples.names[i];
    if (is_whole && !truths_.empty()) clip.truth = truths_[i];
    for (const size_t end = is_whole ? last + 1 : i + 1; i < end; ++i) {
      std::ranges::copy(words_[i], std::back_inserter(clip.reference));
      std::ranges::copy(candidate[i], std::back_inserter(clip.candidate));
    }
  }
  return clips;
}

VerifyResult Judge::compare(const std::vector<ModelPtr>& candidate, const WantsLayer& wants_layer) {
  const auto own = RecognizerModels::of(reference_.models, reference_.vocabulary);
  const auto other = RecognizerModels::of(candidate, reference_.candidate_vocabulary);
  const bool is_speech =
      own && other && (given_ ? given_->are_clips : holds_clips(request_.inputs));
  VerifyResult result = is_speech ? compare_speech(*own, *other, wants_layer)
                                  : compare_outputs(candidate, wants_layer);
  // Each mode of a runtime has the same doubts about the data.
  std::set<std::string> seen;
  std::erase_if(result.doubts,
                [&](const std::string& doubt) { return !seen.insert(doubt).second; });
  return result;
}

VerifyResult Judge::compare_speech(const RecognizerModels& reference,
                                   const RecognizerModels& candidate,
                                   const WantsLayer& wants_layer) {
  const int64_t sample_rate = reference.recognizer().sample_rate;
  if (candidate.recognizer().sample_rate != sample_rate)
    fail("{}: takes sound at {} Hz, but the reference takes it at {}",
         candidate.parts.front()->path.string(), candidate.recognizer().sample_rate, sample_rate);
  if (!request_.carry.empty())
    fail("--carry does nothing for a recognizer, whose states are wired");
  std::vector<Transcriber> modes = Transcriber::for_each_mode(candidate, {});
  if (!speech_)
    speech_.emplace(reference, given_ ? *given_ : read_clips(request_.inputs, sample_rate),
                    SpeechReference::Request{request_.language, modes.front().max_samples(),
                                             request_.kinds, request_.max_error.has_value(),
                                             std::bind_front(&Judge::report, this)});
  const auto rounds = [](Transcriber& transcriber) {
    return std::ranges::any_of(transcriber.parts(), rounds_to_float16, &PartRunner::runner);
  };
  const Limits limits =
      limits_for(reference.parts, candidate.parts,
                 rounds(speech_->transcriber()) || rounds(modes.front()), request_.max_error);
  VerifyResult result{.reference = reference.parts.front()->path,
                      .candidate = candidate.parts.front()->path,
                      .kind = "outputs",
                      .runtime = modes.front().runtime(),
                      .inputs = speech_->clips().origin,
                      .cases = std::ssize(speech_->clips().samples),
                      .max_error = limits.relative_error,
                      .warnings = warnings_};
  bool shows_something = true;
  for (Transcriber& mode : modes) {
    if (!candidate.vocabulary || !reference.vocabulary)
      mode.share_vocabulary_of(speech_->transcriber());
    const bool shows =
        speech_->compare(mode, candidate.bundle.layout == reference.bundle.layout, limits,
                         request_.max_wer, modes.size() > 1 ? mode.runtime() : "", result);
    shows_something = shows_something && shows;
    conclude(result, shows_something);
    if (result.verdict == Verdict::Failed && wants_layer && wants_layer(result))
      result.first_layer = speech_->first_layer(mode, limits.relative_error);
  }
  return result;
}

VerifyResult Judge::compare_outputs(const std::vector<ModelPtr>& candidate,
                                    const WantsLayer& wants_layer) {
  std::vector<Runners> modes;
  for (const ModelPtr& model : candidate) {
    std::vector<std::unique_ptr<Runner>> own = seeded_runners(*model);
    modes.resize(modes.empty() ? own.size() : std::min(modes.size(), own.size()));
    for (size_t mode = 0; mode < modes.size(); ++mode) modes[mode].push_back(std::move(own[mode]));
  }
  if (runs_.empty()) run_reference(*modes.front().front());
  const Samples& samples = runs_.front().samples;
  const bool in_float16 =
      rounds_to_float16(*runs_.front().runner) || rounds_to_float16(*modes.front().front());
  const Limits limits = limits_for(reference_.models, candidate, in_float16, request_.max_error);
  VerifyResult result{.reference = reference_.models.front()->path,
                      .candidate = candidate.front()->path,
                      .kind = "outputs",
                      .runtime = modes.front().front()->runtime,
                      .inputs = samples.origin,
                      .synthetic = samples.synthetic,
                      .cases = std::ssize(samples.samples),
                      .max_error = limits.relative_error,
                      .warnings = warnings_};
  bool shows_something = true;
  for (const Runners& runners : modes) {
    Trial trial(*this, candidate, runners, modes.size() > 1 ? runners.front()->runtime : "");
    shows_something = trial.add_to(result, limits) && shows_something;
    result.error = larger_error(result.error, trial.error());
    conclude(result, shows_something);
    if (result.verdict == Verdict::Failed && wants_layer && wants_layer(result))
      result.first_layer = trial.first_layer(limits);
  }
  return result;
}

}  // namespace snugfit
