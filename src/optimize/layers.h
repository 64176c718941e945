#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/linear_algebra.h"
#include "graph/graph.h"
#include "model/model.h"

namespace snugfit {

/// How a layer reads its input: as rows, or as a convolution's patches.
struct Patches {
  std::string input;
  int64_t columns = 0;  ///< of one group
  int64_t groups = 1;
  Shape kernel;  ///< empty for a linear layer
  Shape strides;
  Shape dilations;
  Shape pads;
  std::string auto_pad;
  bool transposed = false;

  bool operator==(const Patches&) const = default;
  /// At most `most` of them, evenly spread and the same for the same `seed` and shape. Each has
  /// the columns of every group in turn.
  Dense sample(const Tensor& value, int64_t most, uint64_t seed) const;
};

struct Layer {
  size_t weight;               ///< among the model's constants
  std::optional<size_t> bias;  ///< if the layer has one to itself
  bool is_shared = false;      ///< other nodes read the weight too
};

/// Layers that read the same patches, such as the three projections of an attention.
struct Stage {
  size_t position;  ///< of the first of them, among the main graph's nodes
  Patches patches;
  std::vector<Layer> layers;
};

/// The main graph's linear layers and convolutions whose weights are constants of the model, in
/// order.
std::vector<Stage> find_stages(const Graph& graph, const Model& model);

}  // namespace snugfit
