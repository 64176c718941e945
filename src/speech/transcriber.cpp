#include "speech/transcriber.h"

#include <algorithm>
#include <utility>

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "data/clips.h"
#include "engine/sample_failure.h"
#include "engine/spool.h"
#include "model/bundle_members.h"

namespace snugfit {
namespace {

/// A large encoder is loaded once for this many windows, whose values wait in a temporary file.
constexpr size_t kWindowsAtOnce = 256;

struct Windows {
  std::vector<Signals> signals;
  std::vector<std::string> names;
  std::vector<size_t> clips;
  Spool spool;
};

Signals spooled(Signals signals, Spool& spool) {
  for (auto& [name, value] : signals) value = spool.keep(value);
  return signals;
}

void add_windows(const Samples& clips, size_t clip, const FirstInput& input, int64_t max_samples,
                 int64_t sample_rate, Windows& windows) {
  const std::vector<float> waveform = to_floats(waveform_of(clips.samples[clip]));
  const auto pieces = cut_at_pauses(waveform, max_samples, sample_rate);
  const std::string& name = clips.names[clip];
  for (size_t i = 0; i < pieces.size(); ++i) {
    windows.signals.push_back(
        spooled(in_context(name, [&] { return input.signals_for(pieces[i]); }), windows.spool));
    windows.names.push_back(pieces.size() == 1 ? name : fmt::format("{}[{}]", name, i));
    windows.clips.push_back(clip);
  }
}

}  // namespace

std::optional<RecognizerModels> RecognizerModels::of(const std::vector<ModelPtr>& models,
                                                     std::function<std::string()> vocabulary) {
  const std::optional<BundleMembers> members = find_bundle(models);
  if (!members || !members->bundle.recognizer || members->indices.size() < models.size())
    return std::nullopt;
  return RecognizerModels{members->bundle, members->of(models), std::move(vocabulary)};
}

std::string language_for(const Recognizer& recognizer, const std::string& named) {
  const std::string code = named.empty() ? recognizer.default_language : lowercase(trimmed(named));
  if (code.empty() || recognizer.languages.contains(code)) return code;
  if (recognizer.languages.empty())
    fail("--language {}: this recognizer cannot be told a language", code);
  std::vector<std::string> codes;
  for (const auto& [known, token] : recognizer.languages) codes.push_back(known);
  fail("--language {}: this recognizer's languages are {}", code, fmt::join(codes, ", "));
}

std::vector<Transcriber> Transcriber::for_each_mode(const RecognizerModels& models,
                                                    const RunnerRequest& request) {
  const Recognizer& recognizer = models.recognizer();
  std::optional<Vocabulary> vocabulary;
  if (models.vocabulary) {
    const std::string text = models.vocabulary();
    vocabulary =
        in_context((models.parts.front()->path.parent_path() / recognizer.vocabulary_file).native(),
                   [&] { return parse_vocabulary(text, recognizer.vocabulary_form); });
  }
  std::vector<std::vector<PartRunner>> modes;
  for (size_t part = 0; part < models.parts.size(); ++part) {
    const ModelPtr& model = models.parts[part];
    auto runners = in_context(model->path.native(), [&] { return runners_for(*model, request); });
    modes.resize(part == 0 ? runners.size() : std::min(modes.size(), runners.size()));
    for (size_t mode = 0; mode < modes.size(); ++mode)
      modes[mode].emplace_back(models.bundle.parts[part], model, std::move(runners[mode]));
  }
  std::vector<Transcriber> transcribers;
  for (std::vector<PartRunner>& parts : modes)
    in_context(models.parts.front()->path.native(),
               [&] { transcribers.push_back({recognizer, std::move(parts), vocabulary}); });
  return transcribers;
}

Transcriber::Transcriber(const Recognizer& recognizer, std::vector<PartRunner> parts,
                         std::optional<Vocabulary> vocabulary)
    : recognizer_(recognizer),
      parts_(std::move(parts)),
      first_input_(recognizer, parts_.front()),
      vocabulary_(std::move(vocabulary)) {}

bool Transcriber::takes_steps(const BundlePart& part) {
  return part.role == roles::kDecoder || part.role == roles::kJoint;
}

const std::string& Transcriber::runtime() const {
  // A front end may stay in fp32 where the encoder does not, which the runtime's name tells.
  const auto encoder = std::ranges::find_if(
      parts_, [](const PartRunner& each) { return each.wiring().role == roles::kEncoder; });
  return (encoder != parts_.end() ? *encoder : parts_.front()).runner().runtime;
}

PartRunner& Transcriber::part(std::string_view role) {
  for (PartRunner& each : parts_)
    if (each.wiring().role == role) return each;
  fail("its bundle has no {}", role);
}

void Transcriber::encode(std::vector<Signals> windows,
                         const std::function<void(size_t, Signals)>& deliver) {
  std::vector<PartRunner*> stages;
  for (PartRunner& each : parts_)
    if (!takes_steps(each.wiring())) stages.push_back(&each);
  if (stages.empty()) fail("its bundle has no encoder");
  for (PartRunner* stage : std::span(stages).first(stages.size() - 1)) {
    Spool spool;
    std::vector<Signals> next;
    stage->run_all(windows, [&](size_t, Signals signals) {
      next.push_back(spooled(std::move(signals), spool));
    });
    windows = std::move(next);
  }
  stages.back()->run_all(windows, deliver);
}

Decoded Transcriber::decode(const Signals& signals, const std::string& language) {
  if (recognizer_.decoding == Decoding::Attention)
    return decode_attention(recognizer_, signals, language, part(roles::kDecoder));
  if (recognizer_.decoding == Decoding::Transducer) {
    const Wire* encoded = part(roles::kEncoder).wiring().output(signals::kEncoded);
    if (encoded == nullptr || !encoded->time_axis) fail("its encoder gives no frames");
    return decode_transducer(recognizer_, signals, *encoded->time_axis, part(roles::kDecoder),
                             part(roles::kJoint));
  }
  const auto scores = signals.find(signals::kScores);
  if (scores == signals.end() || scores->second.rank() < 2) fail("no part gives its scores");
  const int64_t frames =
      scores->second.count() / std::max<int64_t>(1, scores->second.shape().back());
  return {decode_ctc(scores->second, frames_of_sound(signals, frames), recognizer_.blank)};
}

std::string Transcriber::text_of(const std::vector<int64_t>& tokens) const {
  if (vocabulary_) return vocabulary_->text_of(tokens);
  return tokens.empty() ? "" : fmt::format("<{}>", fmt::join(tokens, "> <"));
}

std::vector<Transcript> Transcriber::transcribe(const Samples& clips,
                                                const TranscribeRequest& request) {
  const std::string language = language_for(recognizer_, request.language);
  const int64_t longest =
      request.max_samples > 0 ? std::min(request.max_samples, max_samples()) : max_samples();
  std::vector<Transcript> transcripts;
  while (transcripts.size() < clips.samples.size()) {
    Windows windows;
    while (transcripts.size() < clips.samples.size() && windows.clips.size() < kWindowsAtOnce) {
      const size_t clip = transcripts.size();
      add_windows(clips, clip, first_input_, longest, recognizer_.sample_rate, windows);
      transcripts.push_back({.sample = clips.names[clip], .language = language});
    }
    const auto hear = [&](size_t window, const Signals& signals) {
      const size_t clip = windows.clips[window];
      Transcript& transcript = transcripts[clip];
      // The language that is detected in a clip's first window holds for the others.
      const Decoded decoded =
          for_sample(window, [&] { return decode(signals, transcript.language); });
      transcript.language = decoded.language;
      std::ranges::copy(decoded.tokens, std::back_inserter(transcript.tokens));
      const std::string text = text_of(decoded.tokens);
      transcript.text += transcript.text.empty() || text.empty() ? text : " " + text;
      if (request.listener) request.listener({clip, windows.names[window], signals, decoded});
      if (request.progress) request.progress(clip + 1, clips.samples.size());
    };
    naming_samples(windows.names, [&] { encode(std::move(windows.signals), hear); });
  }
  return transcripts;
}

}  // namespace snugfit
