#include "graph/mel_filter_bank.h"

#include <algorithm>
#include <cmath>

namespace snugfit {

Tensor mel_filter_bank(int64_t sample_rate, int64_t fft_size, int64_t mels) {
  constexpr double kKneeHertz = 1000;
  constexpr double kKneeMel = 15;
  const double log_step = std::log(6.4) / 27;
  const double nyquist = static_cast<double>(sample_rate) / 2;
  const double top = nyquist < kKneeHertz ? nyquist * kKneeMel / kKneeHertz
                                          : kKneeMel + std::log(nyquist / kKneeHertz) / log_step;
  const auto edge = [&](int64_t index) {
    const double mel = top * static_cast<double>(index) / static_cast<double>(mels + 1);
    return mel < kKneeMel ? mel * kKneeHertz / kKneeMel
                          : kKneeHertz * std::exp(log_step * (mel - kKneeMel));
  };
  const int64_t bins = fft_size / 2 + 1;
  std::vector<float> bank;
  for (int64_t mel = 0; mel < mels; ++mel) {
    const double low = edge(mel), peak = edge(mel + 1), high = edge(mel + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double hertz = nyquist * static_cast<double>(bin) / static_cast<double>(bins - 1);
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      bank.push_back(static_cast<float>(std::max(0.0, height) * 2 / (high - low)));
    }
  }
  return Tensor::of(DType::Float32, {mels, bins}, std::move(bank));
}

}  // namespace snugfit
