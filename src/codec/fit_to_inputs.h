#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codec/encoding.h"
#include "codec/input_moments.h"

/// Encodes weights so that their layers' outputs, rather than the weights themselves, stay closest
/// to the float model's. docs/calibration.md describes the method.
namespace snugfit {

struct WeightToFit {
  Tensor values;
  Encoding encoding;
};

/// What is known of the inputs of layers that all read the same ones. If their weights are to be
/// rotated, so are these inputs.
struct LayerInputs {
  /// The moments for each equal run of rows: one, unless the layers are grouped convolutions.
  std::vector<InputMoments> groups;
  /// Cases that the moments lack, as the compressed model and the float model produce them. A row
  /// has the columns of every group in turn. There may be none.
  Dense held_out{0, 0};
  Dense float_held_out{0, 0};
};

struct FittedLayer {
  Encoded encoded;
  std::vector<float> bias_change;  ///< one for each row, if the layer has a bias
};

/// A quick fit neither chooses its shrinkage nor refines its result.
enum class Effort : uint8_t { Quick, Full };

std::vector<FittedLayer> fit_to_inputs(std::span<const WeightToFit> weights,
                                       const LayerInputs& inputs, bool have_biases, Effort effort);

/// The squared error of the layer's outputs on the held-out cases, for a sample of its rows.
double held_out_error(const Tensor& weight, const FittedLayer& fitted, const LayerInputs& inputs);

}  // namespace snugfit
