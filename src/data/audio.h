#pragma once

#include "data/samples.h"

namespace snugfit {

bool is_audio_file(const fs::path& path);
std::vector<float> resampled(std::vector<float> sound, int from_rate, int to_rate);
/// A recording, mixed down and resampled.
std::vector<float> read_mono(const fs::path& path, int sample_rate);

/// What the files beside a model say about its audio: preprocessor_config.json,
/// processor_config.json or metadata.json.
struct AudioSettings {
  int sample_rate = 16000;
  bool normalizes = false;  ///< to zero mean and unit variance, as wav2vec2 wants
  std::string front_end;    ///< the text of the config that should describe one

  static AudioSettings beside(const fs::path& model);
};

/// Adds a sample for each window of a recording, as mono at the model's rate. A window is padded
/// to a fixed input's size, and inputs for its length, mask and sample rate are filled in.
void add_audio_samples(const fs::path& path, const std::vector<TypedName>& inputs,
                       const AudioSettings& settings, Samples& samples);

}  // namespace snugfit
