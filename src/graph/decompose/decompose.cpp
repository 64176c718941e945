#include "graph/decompose/decompose.h"

#include <array>

#include "base/error.h"
#include "graph/decompose/value.h"
#include "graph/passes/passes.h"
#include "graph/passes/unify_opset.h"

namespace snugfit::decompose {
namespace {

constexpr std::string_view kRecurrent =
    "activations clip direction hidden_size input_forget layout linear_before_reset";
constexpr std::string_view kRecurrentLimits = "Sigmoid, Tanh and Relu as activations";
constexpr std::string_view kQuantize = "axis block_size output_dtype saturate";
constexpr std::string_view kQuantizeLimits = "8- and 16-bit integers, with no blocks";

constexpr auto kRows = std::to_array<Decomposition>({
    {"Acosh", inverse_hyperbolic},
    {"Asinh", inverse_hyperbolic},
    {"AveragePool", pool, kPool},
    {"BatchNormalization", batch_norm, "epsilon momentum training_mode", "Not in training mode"},
    {"Compress", compress, "axis"},
    {"DFT", dft, "inverse onesided", "A constant axis, of a fixed size of at most 8,192"},
    {"DequantizeLinear", dequantize_linear, kQuantize, kQuantizeLimits},
    {"Dropout", dropout, "seed", "Not in training mode"},
    {"EyeLike", eye_like, "dtype k"},
    {"GRU", recurrent, kRecurrent, kRecurrentLimits},
    {"GridSample", grid_sample, "align_corners mode padding_mode",
     "Linear, on images, with zero or border padding"},
    {"GroupNormalization", group_norm, "epsilon num_groups stash_type"},
    {"Hardmax", hardmax, "axis"},
    {"InstanceNormalization", instance_norm, "epsilon"},
    {"LRN", local_response_norm, "alpha beta bias size"},
    {"LSTM", recurrent, kRecurrent, kRecurrentLimits},
    {"LpNormalization", lp_norm, "axis p"},
    {"LpPool", pool, kPool},
    {"MaxPool", pool, kPool, "No indices"},
    {"Mean", mean},
    {"OneHot", one_hot, "axis"},
    {"Pad", pad, "mode"},
    {"QuantizeLinear", quantize_linear, kQuantize, kQuantizeLimits},
    {"RNN", recurrent, kRecurrent, kRecurrentLimits},
    {"Resize", resize, kResize,
     "No antialiasing, cropping or kept aspect ratio; `align_corners` needs sizes, or constant "
     "scales that take no fixed size to a fraction"},
    {"STFT", stft, "onesided", "A fixed frame length"},
    {"Scan", scan,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     "Outputs are stacked along the first axis"},
    {"Shrink", shrink, "bias lambd"},
    {"Slice", slice_by_gathering},
    {"Split", split_by_slicing, "axis num_outputs"},
    {"TopK", top_k, kTopK, "A `k` of at most 2^24, if neither it nor the axis is fixed"},
    {"Trilu", trilu, "upper"},
});
static_assert(std::ranges::is_sorted(kRows, {}, &Decomposition::op));

bool decompose_node(const Site& site, const Decomposition& row,
                    const std::function<bool(const NodeView&)>& is_native, Failures& failures) {
  try {
    if (failures.contains(site.node.output()) || is_native(site)) return false;
    site.require_attributes_among(row.attributes);
    row.apply(site);
    // If the target refuses one of the new nodes, the user reads a name that the model has.
    for (Node& added : site.builder.nodes)
      added.name = site.node.name.empty() ? site.node.output() : site.node.name;
    return true;
  } catch (const Error& error) {
    failures[site.node.output()] = error.what();
  } catch (const std::out_of_range&) {
    failures[site.node.output()] = "its inputs or attributes do not suit one another";
  }
  return false;
}

}  // namespace

std::span<const Decomposition> decompositions() { return kRows; }

bool has_decomposition(const Node& node) { return find_row(kRows, node) != nullptr; }

Failures decompose(Graph& graph, const std::function<bool(const NodeView&)>& is_native,
                   const GraphTools& tools) {
  Failures failures;
  const auto decompose_once = [&] {
    const GraphIndex index(graph);
    return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
      const Decomposition* row = find_row(kRows, node);
      return row != nullptr &&
             decompose_node({{graph, index, node}, builder}, *row, is_native, failures);
    });
  };
  const auto infer_and_fold = [&] {
    do {
      remove_dead_code(graph);
      tools.infer_types(graph);
    } while (fold_constants(graph, tools));
  };
  if (unify_opset(graph)) infer_and_fold();
  // A decomposition may use ops that have decompositions themselves.
  while (decompose_once()) infer_and_fold();
  return failures;
}

}  // namespace snugfit::decompose
