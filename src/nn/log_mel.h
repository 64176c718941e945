#pragma once

#include <vector>

#include "model/recognizer.h"
#include "nn/sequence.h"

/// The front ends of speech models. They map audio of [batch, samples] to [batch, mels, frames],
/// and stay in fp32, since the energies of speech span more than fp16 does.
namespace snugfit::nn {

struct MelTables {
  std::vector<float> window;  ///< centred among zeros, to the size of the transform
  Tensor filter_bank;         ///< [mels, bins]
};

/// A Hann window, and Slaney's filter bank.
MelTables usual_mel_tables(const FrontEnd& front_end, int64_t sample_rate);

/// NeMo's features, of which each band has a mean of 0 and a variance of 1. There is one more frame
/// than there are whole hops. Padding has no effect, and its frames are zeros.
Sequence nemo_log_mel(const Sequence& audio, const FrontEnd& front_end, const MelTables& tables);

/// Whisper's features, with a frame for each hop. Padding must be silence.
Value whisper_log_mel(const Value& audio, const FrontEnd& front_end, const MelTables& tables);

/// Brings Whisper's features to `frames`. New frames, and those that are all zeros, become what
/// silence would have given.
Value pad_with_silence(const Value& features, int64_t frames);

}  // namespace snugfit::nn
