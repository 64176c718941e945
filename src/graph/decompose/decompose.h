#pragma once

#include <span>

#include "graph/node_view.h"

/// Rewrites the ops that a target lacks in simpler ones, which every target has.
namespace snugfit::decompose {

struct Site;
using Decompose = void(const Site&);

struct Decomposition {
  std::string_view op;
  Decompose* apply;
  std::string_view attributes;  ///< those that it understands, with spaces between
  std::string_view limits;      ///< for the pages of supported ops
};

// The attributes of the ops that targets have in some forms.
constexpr std::string_view kPool =
    "auto_pad ceil_mode count_include_pad dilations kernel_shape p pads storage_order strides";
constexpr std::string_view kResize =
    "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy mode nearest_mode";
constexpr std::string_view kTopK = "axis largest sorted ties_in_any_order";

/// Sorted by op.
std::span<const Decomposition> decompositions();
bool has_decomposition(const Node& node);

/// By the first output of each node that could not be decomposed, the reason.
using Failures = std::map<std::string, std::string>;

/// Brings the graph to one opset, and decomposes each node for which `is_native` is false. Types
/// must have been inferred. The new values get theirs, and what they compute from constants is
/// folded, so fixed sizes give tables of indices and open sizes give the ops that compute them.
Failures decompose(Graph& graph, const std::function<bool(const NodeView&)>& is_native,
                   const GraphTools& tools);

/// A TopK has this attribute if the order of equal values does not matter to its readers.
constexpr const char* kTiesInAnyOrder = "ties_in_any_order";
inline bool has_ties_in_any_order(const NodeView& top_k) {
  return !top_k.wants(1) || top_k.flag(kTiesInAnyOrder);
}

// elementwise.cpp
Decompose inverse_hyperbolic, dequantize_linear, dropout, mean, quantize_linear, shrink;
// norms.cpp
Decompose batch_norm, group_norm, instance_norm, lp_norm;
// indexing.cpp
Decompose compress, eye_like, hardmax, one_hot, slice_by_gathering, split_by_slicing, trilu;
// pools.cpp
Decompose local_response_norm, pool;
// fourier.cpp
Decompose dft, stft;
// sampling.cpp
Decompose grid_sample, resize;
// Each of these has a file of its name.
Decompose pad, recurrent, scan, top_k;

}  // namespace snugfit::decompose
