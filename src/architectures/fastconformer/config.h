#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"

namespace snugfit::fastconformer {

struct EncoderConfig {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t feed_forward_width = 0;
  int64_t mels = 0;
  int64_t kernel_size = 9;
  int64_t subsampling_factor = 8;
  int64_t subsampling_channels = 256;
  bool scales_input = true;
  bool linear_biases = true;
  bool convolution_biases = true;

  bool operator==(const EncoderConfig&) const = default;
};

struct MelConfig {
  int64_t sample_rate = 16000;
  int64_t fft_size = 512;
  int64_t window_size = 400;
  int64_t hop = 160;
  double preemphasis = 0.97;
};

enum class Family : uint8_t { CohereTranscribe, ParakeetCtc };

struct Config {
  Family family;
  EncoderConfig encoder;
  MelConfig mel;
  /// The tokens in the order of their ids, of which there are `count`. Read only when it is needed.
  std::function<std::vector<std::string>(int64_t count)> vocabulary;
  std::optional<int64_t> blank_id;  ///< the last, unless the config says
};

/// From a .nemo's own config, or from the JSON files beside a checkpoint. Nothing if they describe
/// another kind of model. Throws, naming them all, on settings that we do not know or support.
std::optional<Config> read_config(const Model& checkpoint);

}  // namespace snugfit::fastconformer
