#include "speech/decoding.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/strided.h"

namespace snugfit {
namespace {

const Tensor& signal(const Signals& signals, const std::string& name) {
  const auto found = signals.find(name);
  if (found == signals.end() || found->second.count() == 0)
    fail("no part gives the signal \"{}\"", name);
  return found->second;
}

int64_t integer_of(const Signals& signals, const std::string& name) {
  return to_integers(cast(signal(signals, name), DType::Int64)).front();
}

int64_t best_of(std::span<const float> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

Tensor row_of(std::span<const float> scores) {
  return Tensor::of(DType::Float32, {1, std::ssize(scores)},
                    std::vector(scores.begin(), scores.end()));
}

/// With one row for each frame, in memory.
Tensor frames_first(const Tensor& encoded, int time_axis) {
  if (time_axis < 0) time_axis += encoded.rank();
  if (time_axis < 0 || time_axis >= encoded.rank())
    fail("the encoder's output has no axis {} for time", time_axis);
  std::vector<int> order(encoded.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + time_axis, order.begin() + time_axis + 1);
  const int64_t frames = encoded.shape()[time_axis];
  return {encoded.dtype(), {frames, encoded.count() / frames}, permuted(encoded, order).bytes()};
}

/// The token that the joint chose, and the duration that goes with it. An RNNT's is zero.
DecodingStep joint_choice(const Recognizer& recognizer, const Signals& signals) {
  const std::vector<int64_t>& durations = recognizer.durations;
  DecodingStep step;
  int64_t duration = 0;
  if (signals.contains(signals::kChosenToken)) {
    step.token = integer_of(signals, signals::kChosenToken);
    if (!durations.empty()) duration = integer_of(signals, signals::kChosenDuration);
  } else {
    const std::vector<float> scores = to_floats(signal(signals, signals::kScores));
    if (scores.size() <= durations.size()) fail("the joint gives no scores for tokens");
    const auto for_tokens = std::span(scores).first(scores.size() - durations.size());
    step = {.token = best_of(for_tokens), .scores = row_of(for_tokens)};
    duration = best_of(std::span(scores).last(durations.size()));
  }
  if (durations.empty()) return step;
  if (duration < 0 || duration >= std::ssize(durations))
    fail("the joint chose duration {}, but there are {}", duration, durations.size());
  step.frames = std::max<int64_t>(durations[duration], 0);
  return step;
}

std::string likeliest_language(const Recognizer& recognizer, std::span<const float> scores) {
  if (recognizer.languages.empty()) fail("its prompt has a language, but it lists none");
  const auto score = [&](const auto& language) {
    const int64_t token = language.second;
    return token >= 0 && token < std::ssize(scores) ? scores[token] : -HUGE_VALF;
  };
  return std::ranges::max_element(recognizer.languages, {}, score)->first;
}

void suppress(const std::vector<int64_t>& tokens, std::vector<float>& scores) {
  for (const int64_t token : tokens)
    if (token >= 0 && token < std::ssize(scores)) scores[token] = -HUGE_VALF;
}

}  // namespace

Tensor integer_signal(int64_t value) { return Tensor::of(DType::Int64, {1}, Shape{value}); }

int64_t frames_of_sound(const Signals& signals, int64_t frames) {
  if (!signals.contains(signals::kEncodedLength)) return frames;
  return std::clamp<int64_t>(integer_of(signals, signals::kEncodedLength), 0, frames);
}

std::vector<int64_t> decode_ctc(const Tensor& scores, int64_t frames, int64_t blank) {
  const std::vector<float> values = to_floats(scores);
  const int64_t classes = scores.shape().back();
  std::vector<int64_t> tokens;
  int64_t previous = blank;
  for (int64_t frame = 0; frame < frames; ++frame) {
    const int64_t token = best_of(std::span(values).subspan(frame * classes, classes));
    if (token != previous && token != blank) tokens.push_back(token);
    previous = token;
  }
  return tokens;
}

Decoded decode_transducer(const Recognizer& recognizer, Signals signals, int time_axis,
                          PartRunner& predictor, PartRunner& joint) {
  const Tensor encoded = frames_first(signal(signals, signals::kEncoded), time_axis);
  const int64_t frames = frames_of_sound(signals, encoded.shape()[0]);
  const int64_t width = encoded.shape()[1];
  const auto predict_after = [&](int64_t token) {
    signals[signals::kToken] = integer_signal(token);
    predictor.run(signals);
  };
  predictor.reset_states(signals);
  // A predictor may give the count back, which makes it look like a state.
  signals[signals::kTokenCount] = integer_signal(1);
  predict_after(recognizer.blank);

  Decoded decoded;
  int64_t tokens_at_frame = 0;
  for (int64_t frame = 0; frame < frames;) {
    throw_if_interrupted();
    signals[signals::kFrame] = strided_view(encoded, frame * width, {width}, {1});
    joint.run(signals);
    DecodingStep step = joint_choice(recognizer, signals);
    if (step.token != recognizer.blank) {
      decoded.tokens.push_back(step.token);
      predict_after(step.token);
      ++tokens_at_frame;
    }
    // After a blank nothing has changed, so the same frame would give the same choice for ever.
    if (step.token == recognizer.blank || tokens_at_frame >= recognizer.max_tokens_per_frame)
      step.frames = std::max<int64_t>(step.frames, 1);
    if (step.frames > 0) tokens_at_frame = 0;
    frame += std::min(step.frames, frames);
    decoded.steps.push_back(std::move(step));
  }
  return decoded;
}

Decoded decode_attention(const Recognizer& recognizer, Signals signals, std::string language,
                         PartRunner& decoder) {
  if (recognizer.prompt.empty()) fail("has no prompt to start decoding from");
  decoder.reset_states(signals);
  signals[signals::kTokenCount] = integer_signal(1);
  int64_t position = 0;
  const auto scores_after = [&](int64_t token) {
    throw_if_interrupted();
    signals[signals::kToken] = integer_signal(token);
    signals[signals::kPosition] = integer_signal(position++);
    decoder.run(signals);
    return to_floats(signal(signals, signals::kScores));
  };

  Decoded decoded{.language = std::move(language)};
  std::vector<float> scores;
  for (int64_t token : recognizer.prompt) {
    if (token == Recognizer::kLanguage) {
      if (decoded.language.empty()) decoded.language = likeliest_language(recognizer, scores);
      token = recognizer.languages.at(decoded.language);
    }
    decoded.prompt.push_back(token);
    scores = scores_after(token);
  }
  while (position < recognizer.max_tokens) {
    DecodingStep& step = decoded.steps.emplace_back(DecodingStep{.scores = row_of(scores)});
    suppress(recognizer.suppressed, scores);
    if (decoded.tokens.empty()) suppress(recognizer.suppressed_at_first, scores);
    step.token = best_of(scores);
    if (step.token == recognizer.end_token) break;
    decoded.tokens.push_back(step.token);
    if (position + 1 == recognizer.max_tokens) break;
    scores = scores_after(step.token);
  }
  return decoded;
}

}  // namespace snugfit
