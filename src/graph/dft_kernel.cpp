#include "graph/dft_kernel.h"

#include <cmath>
#include <numbers>

namespace snugfit {

std::vector<float> hann_window(int64_t frame_size, int64_t size, int64_t period) {
  std::vector<float> window(frame_size);
  for (int64_t i = 0; i < size; ++i) {
    const double turns = static_cast<double>(i) / static_cast<double>(period);
    window[(frame_size - size) / 2 + i] =
        static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * turns));
  }
  return window;
}

Tensor dft_kernel(const std::vector<float>& window, int64_t bins) {
  const auto size = std::ssize(window);
  std::vector<float> kernel(2 * bins * size);
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t at = 0; at < size; ++at) {
      const double angle =
          -2 * std::numbers::pi * static_cast<double>(bin * at % size) / static_cast<double>(size);
      kernel[bin * size + at] = static_cast<float>(window[at] * std::cos(angle));
      kernel[(bins + bin) * size + at] = static_cast<float>(window[at] * std::sin(angle));
    }
  }
  return Tensor::of(DType::Float32, {2 * bins, 1, size}, std::move(kernel));
}

}  // namespace snugfit
