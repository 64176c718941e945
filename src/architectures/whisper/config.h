#pragma once

#include <cstdint>

#include "base/json.h"
#include "base/paths.h"
#include "model/recognizer.h"
#include "nn/transformer.h"

namespace snugfit::whisper {

struct Config {
  nn::Transformer encoder;
  nn::Transformer decoder;
  int64_t encoded_frames = 1500;
  int64_t classes = 51865;
  /// The front end, the prompt and the other tokens that decoding needs.
  Recognizer recognizer;
  /// The special tokens and the languages, in the forms in which layouts list them.
  Json facts;
};

/// `folder` holds the configs of the front end and of generation. Throws, naming them all, on
/// settings that we do not know or support.
Config read_config(const Json& json, const fs::path& folder);

}  // namespace snugfit::whisper
