#pragma once

#include "architectures/fastconformer/config.h"
#include "nn/log_mel.h"

namespace snugfit::fastconformer {

struct StoredMelTables {
  nn::MelTables tables;
  /// Whether they are what a client would compute from the config, but for rounding.
  bool are_usual = true;
};

/// The window and the filter bank that the checkpoint stores, or else the usual ones.
StoredMelTables mel_tables(nn::Weights& weights, const Config& config);

}  // namespace snugfit::fastconformer
