#pragma once

#include "base/tensor.h"

namespace snugfit {

/// As fp32, [mels, fft_size / 2 + 1]. Slaney's: triangles of equal area, on a scale that is linear
/// to 1 kHz and logarithmic above.
Tensor mel_filter_bank(int64_t sample_rate, int64_t fft_size, int64_t mels);

}  // namespace snugfit
