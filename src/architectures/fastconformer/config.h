#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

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

struct Config {
  EncoderConfig encoder;
  FrontEnd mel;
  int64_t sample_rate = 16000;
  /// The tokens in the order of their ids, of which there are `count`. Read only when it is needed.
  std::function<std::vector<std::string>(int64_t count)> vocabulary;
  std::optional<int64_t> blank_id;  ///< the last, unless the config says
};

/// These throw, naming them all, on settings that we do not know or support. `folder` holds the
/// checkpoint's other files.
Config parakeet_config(const Json& json, const fs::path& folder);
Config cohere_config(const Json& json);

}  // namespace snugfit::fastconformer
