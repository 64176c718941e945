#pragma once

#include <string>
#include <vector>

#include "base/linear_algebra.h"
#include "optimize/float_run.h"

namespace snugfit {

/// What some layers that multiply the same rows by a matrix get to see.
struct ObservedInput {
  std::string value;
  /// The axes that follow the channels: none for a linear layer, some for a pointwise convolution.
  int trailing_axes = 0;
  std::vector<Constant> weights;
  Dense rows;  ///< a few hundred, spread over the samples
};

/// Runs the float graph on the samples, one segment at a time. It leaves out the weights that must
/// keep their values: those that are small, tied, compressed, not fp32, or exact like a DFT's.
std::vector<ObservedInput> observe(Graph graph, const FittedSamples& samples,
                                   const StepProgress& progress);

}  // namespace snugfit
