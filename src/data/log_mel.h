#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "data/mel_spectrum.h"

namespace snugfit {

/// The front end of a model that takes features, as its preprocessor_config.json describes it:
/// Whisper's, or that of the FastConformers (Parakeet, Cohere Transcribe).
class LogMel {
 public:
  explicit LogMel(const std::string& config);

  int64_t mels() const { return mels_; }
  int64_t samples_for(int64_t frames) const { return (is_whisper_ ? frames : frames - 1) * hop_; }
  /// As [1, mels, frames], padded to `frames` if that is positive. `used` gets the frames of sound.
  Tensor features(std::vector<float> audio, int64_t frames, int64_t& used) const;

 private:
  bool is_whisper_;
  int64_t mels_;
  int64_t hop_;
  float preemphasis_;
  std::optional<MelSpectrum> spectrum_;
};

}  // namespace snugfit
