#pragma once

#include <span>
#include <vector>

#include "codec/encoding.h"
#include "codec/input_moments.h"

namespace snugfit {

struct FittedLayer {
  Encoded encoded;
  std::vector<float> bias_change;  ///< one for each row, if the layer has a bias
};

enum class Effort : uint8_t { Quick, Full };

/// Encodes a weight so that the layer's outputs, rather than its weights, stay closest to the
/// float model's. `groups` has the moments of each equal run of rows: one, unless the layer is a
/// grouped convolution. docs/calibration.md describes the method.
FittedLayer fit_to_inputs(const Tensor& weight, const Encoding& encoding,
                          std::span<const InputMoments> groups, bool has_bias, Effort effort);

}  // namespace snugfit
