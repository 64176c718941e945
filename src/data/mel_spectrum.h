#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace snugfit {

/// The energy in each mel band of each frame of a sound.
class MelSpectrum {
 public:
  MelSpectrum(const std::vector<float>& window, int64_t hop, int64_t sample_rate, int64_t mels);

  /// As [mels, frames]. Frame i is centred on sample i * hop, and silence surrounds the sound.
  std::vector<float> energies(std::span<const float> audio, int64_t frames) const;

 private:
  int64_t fft_size_;
  int64_t hop_;
  int64_t mels_;
  std::vector<float> dft_;
  std::vector<float> bank_;
};

}  // namespace snugfit
