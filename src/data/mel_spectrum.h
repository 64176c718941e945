#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace snugfit {

/// The energy in each mel band of each frame of a sound.
class MelSpectrum {
 public:
  /// What the first and last frames see beyond the sound.
  enum class Ends : uint8_t { Silent, Reflected };

  MelSpectrum(const std::vector<float>& window, int64_t hop, int64_t sample_rate, int64_t mels);

  /// As [mels, frames]. Frame i is centred on sample i * hop.
  std::vector<float> energies(std::span<const float> audio, int64_t frames, Ends ends) const;

 private:
  int64_t fft_size_;
  int64_t hop_;
  int64_t mels_;
  std::vector<float> dft_;
  std::vector<float> bank_;
};

}  // namespace snugfit
