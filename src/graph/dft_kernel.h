#pragma once

#include <vector>

#include "base/tensor.h"

namespace snugfit {

/// The fp32 weight, [2 * bins, 1, window size], of a convolution that gives a windowed frame's
/// Fourier transform: the real parts of the first `bins` frequencies, and then the imaginary ones.
Tensor dft_kernel(const std::vector<float>& window, int64_t bins);

}  // namespace snugfit
