#include "data/mel_spectrum.h"

#include <cmath>

#include "base/cast.h"
#include "base/linear_algebra.h"
#include "graph/dft_kernel.h"
#include "graph/mel_filter_bank.h"

namespace snugfit {

MelSpectrum::MelSpectrum(const std::vector<float>& window, int64_t hop, int64_t sample_rate,
                         int64_t mels)
    : fft_size_(std::ssize(window)),
      hop_(hop),
      mels_(mels),
      dft_(to_floats(dft_kernel(window, fft_size_ / 2 + 1))),
      bank_(to_floats(mel_filter_bank(sample_rate, fft_size_, mels))) {}

std::vector<float> MelSpectrum::energies(std::span<const float> audio, int64_t frames) const {
  const int64_t size = std::ssize(audio);
  const int64_t bins = fft_size_ / 2 + 1;
  Dense framed(frames, fft_size_);
  for (int64_t frame = 0; frame < frames; ++frame) {
    for (int64_t i = 0; i < fft_size_; ++i) {
      const int64_t at = frame * hop_ + i - fft_size_ / 2;
      if (at >= 0 && at < size) framed.row(frame)[i] = audio[at];
    }
  }
  Dense parts(2 * bins, frames);
  multiply({const_cast<float*>(dft_.data()), 2 * bins, fft_size_, fft_size_},
           framed.all().transposed(), parts.all());
  for (int64_t i = 0; i < bins * frames; ++i)
    parts.values[i] =
        std::pow(parts.values[i], 2.0F) + std::pow(parts.values[i + bins * frames], 2.0F);
  Dense mel(mels_, frames);
  multiply({const_cast<float*>(bank_.data()), mels_, bins, bins}, parts.all().row_range(0, bins),
           mel.all());
  return std::move(mel.values);
}

}  // namespace snugfit
