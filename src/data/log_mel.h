#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "engine/session.h"
#include "model/recognizer.h"

namespace snugfit {

/// The front end of a model that takes features: Whisper's, or that of the FastConformers
/// (Parakeet, Cohere Transcribe). It runs the graph that built models have as their front end.
class LogMel {
 public:
  /// Throws if no front end has these sizes.
  LogMel(const FrontEnd& front_end, int64_t sample_rate);
  /// From the text of a preprocessor_config.json.
  static LogMel from_config(const std::string& config);

  int64_t mels() const { return mels_; }
  int64_t samples_for(int64_t frames) const { return (is_whisper_ ? frames : frames - 1) * hop_; }
  int64_t frames_for(int64_t samples) const { return samples / hop_ + (is_whisper_ ? 0 : 1); }
  /// As [1, mels, frames], padded to `frames` if that is positive. `used` gets the frames of sound.
  Tensor features(std::vector<float> audio, int64_t frames, int64_t& used) const;

 private:
  bool is_whisper_;
  int64_t mels_;
  int64_t hop_;
  std::shared_ptr<const Session> session_;
};

}  // namespace snugfit
