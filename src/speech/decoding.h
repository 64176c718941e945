#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/part_runner.h"

/// Greedy decoding of one window of sound, whose encoder has run.
namespace snugfit {

/// One choice of a transducer's joint or of an attention decoder.
struct DecodingStep {
  int64_t token = 0;
  int64_t frames = 0;            ///< by which a transducer then advanced
  std::optional<Tensor> scores;  ///< over the tokens, unless the model gives only its choice
};

struct Decoded {
  std::vector<int64_t> tokens;  ///< without blanks, the prompt and the end token
  std::vector<DecodingStep> steps;
  std::string language;
  std::vector<int64_t> prompt;  ///< as an attention decoder was given it
};

/// `scores` has a row for each frame, of which the first `frames` count.
std::vector<int64_t> decode_ctc(const Tensor& scores, int64_t frames, int64_t blank);

/// `time_axis` is that of the encoded frames among the signals.
Decoded decode_transducer(const Recognizer& recognizer, Signals signals, int time_axis,
                          PartRunner& predictor, PartRunner& joint);

/// `language` is one of the recognizer's, or empty to have it detected.
Decoded decode_attention(const Recognizer& recognizer, Signals signals, std::string language,
                         PartRunner& decoder);

/// How many of the encoder's `frames` hold sound and no padding.
int64_t frames_of_sound(const Signals& signals, int64_t frames);
Tensor integer_signal(int64_t value);

}  // namespace snugfit
