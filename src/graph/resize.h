#pragma once

#include <cmath>

#include "graph/node_view.h"

namespace snugfit {

/// What a Resize node asks for.
struct Resize {
  /// An axis whose size may change.
  struct Axis {
    int64_t axis = 0;
    int64_t entry = 0;           ///< its place in the node's scales or sizes
    std::optional<float> scale;  ///< none if it is known only at run time

    bool has_whole_scale() const { return scale >= 1.0F && scale == std::floor(*scale); }
  };
  static constexpr size_t kScales = 2;
  static constexpr size_t kSizes = 3;

  /// Throws if the node is of a form that no target takes.
  explicit Resize(const NodeView& site);

  bool has_centred_grid() const { return grid == "half_pixel" || grid == "pytorch_half_pixel"; }

  std::string mode;
  std::string grid;      ///< ONNX's `coordinate_transformation_mode`
  std::string rounding;  ///< ONNX's `nearest_mode`
  bool has_sizes;        ///< if not, it has scales
  int64_t rank = 0;
  std::vector<Axis> axes;
};

/// The runtime rounds the product to fp32 before it rounds it down, so 10 by 0.7 is 7.
int64_t resized_size(int64_t size, float scale);

}  // namespace snugfit
