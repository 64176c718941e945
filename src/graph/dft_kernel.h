#pragma once

#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// A Hann window of `size` in the middle of a frame. It is symmetric if its `period` is one less.
std::vector<float> hann_window(int64_t frame_size, int64_t size, int64_t period);

/// The fp32 weight, [2 * bins, 1, window size], of a convolution that gives a windowed frame's
/// Fourier transform: the real parts of the first `bins` frequencies, and then the imaginary ones.
Tensor dft_kernel(const std::vector<float>& window, int64_t bins);

}  // namespace snugfit
