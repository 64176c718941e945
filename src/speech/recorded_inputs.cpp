#include "speech/recorded_inputs.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "base/error.h"
#include "data/clips.h"

namespace snugfit {
namespace {

/// These bound the time of calibration and the size of its temporary files, for each part.
constexpr int64_t kMostSteps = 4096;
constexpr int64_t kMostBytes = int64_t{3} << 30;

/// Gathers the samples of one part.
class Recorder {
 public:
  Recorder(const Samples& clips, int64_t windows)
      : samples_{.origin = clips.origin}, windows_(windows) {}

  /// Each step of a window has the same chance to be among those that are kept.
  void offer_step(const Sample& step) {
    ++offered_;
    if (offered_ == 2) room_ = room_for(step);
    if (std::ssize(steps_) < room_)
      steps_.push_back(step);
    else if (const uint64_t place = random_() % offered_; place < steps_.size())
      steps_[place] = step;
  }

  void finish_window(const std::string& name) {
    for (const Sample& step : std::exchange(steps_, {})) add(step, name);
    offered_ = 0;
    room_ = 1;
  }

  void add(Sample sample, const std::string& name) {
    if (bytes_ > kMostBytes) return;
    // A value that several samples share is stored once.
    std::map<const void*, Stored> stored;
    for (auto& [port, value] : sample) {
      const auto known = stored_.find(value.source_id());
      if (known == stored_.end()) bytes_ += value.size_bytes();
      const Tensor kept = known != stored_.end() ? known->second.kept : samples_.spool.keep(value);
      stored.emplace(value.source_id(), Stored{value, kept});
      value = kept.reshaped(value.shape());
    }
    stored_ = std::move(stored);
    samples_.samples.push_back(std::move(sample));
    samples_.names.push_back(name);
  }

  /// In a seeded order, since sensitivity is measured on the first few.
  Samples finish() && {
    for (size_t i = samples_.samples.size(); i > 1; --i) {
      const size_t other = random_() % i;
      std::swap(samples_.samples[i - 1], samples_.samples[other]);
      std::swap(samples_.names[i - 1], samples_.names[other]);
    }
    return std::move(samples_);
  }

 private:
  struct Stored {
    Tensor original;  // keeps its id from being used again
    Tensor kept;
  };

  /// How many steps of a window to keep, from what the second has that the first did not.
  int64_t room_for(const Sample& second) const {
    int64_t shared = 0;
    int64_t own = 1;
    for (const auto& [port, value] : second) {
      if (value.source_id() == steps_.front().at(port).source_id())
        shared += value.size_bytes();
      else
        own += value.size_bytes();
    }
    constexpr int64_t kFewestSteps = 8;
    return std::min(divide_up(kMostSteps, windows_),
                    std::max(kFewestSteps, (kMostBytes / windows_ - shared) / own));
  }

  Samples samples_;
  int64_t windows_;
  std::vector<Sample> steps_;
  uint64_t offered_ = 0;
  int64_t room_ = 1;
  int64_t bytes_ = 0;
  std::map<const void*, Stored> stored_;
  std::mt19937_64 random_{0};  // NOLINT(bugprone-random-generator-seed)
};

bool takes_sentences(const Recognizer& recognizer, const PartRunner& part) {
  const TypedName* token = part.input(signals::kToken);
  if (recognizer.decoding != Decoding::Attention || token == nullptr) return false;
  const Shape sizes = token->type.sizes().value_or(Shape{});
  return sizes.size() > 1 && sizes.back() < 0;
}

/// All that the decoder was fed in a window, as one call on empty caches.
Sample sentence_for(PartRunner& decoder, const Signals& empty_caches, const HeardWindow& window) {
  Shape tokens = window.decoded.prompt;
  std::ranges::copy(window.decoded.tokens, std::back_inserter(tokens));
  const int64_t count = std::ssize(tokens);
  Signals signals = window.signals;
  signals.insert(empty_caches.begin(), empty_caches.end());
  signals[signals::kToken] = Tensor::of(DType::Int64, {count}, std::move(tokens));
  signals[signals::kTokenCount] = integer_signal(count);
  signals[signals::kPosition] = integer_signal(0);
  return decoder.inputs_for(signals);
}

}  // namespace

std::vector<Samples> record_part_inputs(Transcriber& transcriber, const Samples& clips,
                                        TranscribeRequest request) {
  int64_t windows = 0;
  for (const Sample& clip : clips.samples)
    windows += divide_up(waveform_of(clip).count(), transcriber.max_samples());
  std::vector<PartRunner>& parts = transcriber.parts();
  std::vector<Recorder> recorders(parts.size(), Recorder(clips, windows));
  std::vector<Signals> empty_caches(parts.size());
  const auto is_stepped = [&](const PartRunner& part) {
    return Transcriber::takes_steps(part.wiring()) &&
           !takes_sentences(transcriber.recognizer(), part);
  };
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_stepped(parts[i]))
      parts[i].observer = std::bind_front(&Recorder::offer_step, &recorders[i]);
    else
      parts[i].reset_states(empty_caches[i]);
  }
  request.listener = [&](const HeardWindow& window) {
    for (size_t i = 0; i < parts.size(); ++i) {
      if (is_stepped(parts[i]))
        recorders[i].finish_window(window.name);
      else if (Transcriber::takes_steps(parts[i].wiring()))
        recorders[i].add(sentence_for(parts[i], empty_caches[i], window), window.name);
      else
        recorders[i].add(parts[i].inputs_for(window.signals), window.name);
    }
  };
  transcriber.transcribe(clips, request);
  std::vector<Samples> samples;
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i].observer = nullptr;
    samples.push_back(std::move(recorders[i]).finish());
    if (samples.back().samples.empty())
      fail("{}: holds too little sound to run the {} on", clips.origin, parts[i].wiring().role);
  }
  return samples;
}

}  // namespace snugfit
