#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/vocabulary.h"

/// What a client must know, beside the graphs, to turn sound into text.
namespace snugfit {

/// The roles of a recognizer's parts. The first three run once for each window of sound, in this
/// order, and the others once for each step of decoding.
namespace roles {
inline constexpr const char* kFrontEnd = "front_end";
inline constexpr const char* kEncoder = "encoder";
inline constexpr const char* kHead = "head";
inline constexpr const char* kDecoder = "decoder";
inline constexpr const char* kJoint = "joint";
}  // namespace roles

/// The signals that decoding itself gives or reads. Any other passes from part to part unseen.
namespace signals {
inline constexpr const char* kAudio = "audio";
inline constexpr const char* kAudioLength = "audio_length";
inline constexpr const char* kFeatures = "features";
inline constexpr const char* kFeaturesLength = "features_length";
inline constexpr const char* kEncoded = "encoded";
inline constexpr const char* kEncodedLength = "encoded_length";
/// One frame of `kEncoded`, for a transducer's joint.
inline constexpr const char* kFrame = "frame";
/// The latest token, and the constant 1 for a port that wants the number of tokens.
inline constexpr const char* kToken = "token";
inline constexpr const char* kTokenCount = "token_count";
/// How many tokens an attention decoder has been given before this one.
inline constexpr const char* kPosition = "position";
/// Logits or log-probabilities on the last axis. A TDT's durations follow its tokens.
inline constexpr const char* kScores = "scores";
/// In place of `kScores`, from a joint that chooses: a token, and an index into `durations`.
inline constexpr const char* kChosenToken = "chosen_token";
inline constexpr const char* kChosenDuration = "chosen_duration";
}  // namespace signals

/// Log-mel features, for layouts that leave them to the client.
struct FrontEnd {
  enum class Kind : uint8_t { Whisper, Nemo };

  Kind kind = Kind::Nemo;
  int64_t mels = 80;
  int64_t fft_size = 512;
  int64_t window_size = 400;
  int64_t hop = 160;
  double preemphasis = 0.97;

  bool operator==(const FrontEnd&) const = default;
};

enum class Decoding : uint8_t { Ctc, Transducer, Attention };

struct Recognizer {
  /// Stands in `prompt` for the token of the language.
  static constexpr int64_t kLanguage = -1;

  Decoding decoding = Decoding::Ctc;
  int64_t sample_rate = 16000;
  /// The most samples that the first part takes at once; 0 if any number will do.
  int64_t max_samples = 0;
  /// The lengths, in samples or frames, that the first part takes, if it takes only a list of them.
  std::vector<int64_t> padded_lengths;
  /// The fewest samples or frames that it takes, if it takes a range.
  int64_t min_length = 0;
  std::optional<FrontEnd> front_end;  ///< set if the first part takes features
  std::string vocabulary_file;        ///< beside the parts
  VocabularyForm vocabulary_form = VocabularyForm::JsonList;

  // For CTC and transducers.
  int64_t blank = 0;
  std::vector<int64_t> durations;  ///< in frames; empty for an RNNT
  int64_t max_tokens_per_frame = 10;

  // For attention.
  std::vector<int64_t> prompt;
  int64_t end_token = 0;
  int64_t max_tokens = 0;  ///< the prompt included; the size of the caches
  std::map<std::string, int64_t> languages;
  std::string default_language;  ///< empty if the model detects it
  std::vector<int64_t> suppressed;
  std::vector<int64_t> suppressed_at_first;

  bool operator==(const Recognizer&) const = default;
};

}  // namespace snugfit
