#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "architectures/layouts/layout.h"
#include "base/json.h"
#include "base/paths.h"
#include "model/recognizer.h"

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

struct TransducerConfig {
  int64_t classes = 0;  ///< the tokens, and then the blank
  int64_t layers = 0;
  int64_t width = 0;
  Shape durations;  ///< in frames; empty for an RNNT
  int64_t max_tokens_per_frame = 10;
};

struct Config {
  EncoderConfig encoder;
  FrontEnd mel;
  int64_t sample_rate = 16000;
  std::optional<TransducerConfig> transducer;
  std::optional<int64_t> blank_id;  ///< of a CTC head; the last class, unless the config says
  /// Gives the reader of a vocabulary of `count` tokens, or null if there is none.
  std::function<std::function<Vocabulary()>(int64_t count)> vocabulary;
};

bool describes_transducer(const Json& json);

/// These throw, naming them all, on settings that we do not know or support. `folder` holds the
/// checkpoint's other files.
Config parakeet_config(const Json& json, const fs::path& folder, Family family);
Config cohere_config(const Json& json, const fs::path& folder);

}  // namespace snugfit::fastconformer
