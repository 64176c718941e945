#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/shape_options.h"

/// Each pass edits a graph in place, nested bodies included, and says whether it changed it. Each
/// is in the file of its name. Outputs keep their names and values.
namespace snugfit {

bool remove_dead_code(Graph& graph);
/// Identity, Dropout at inference, and Cast, Reshape and Transpose that change nothing.
bool remove_identities(Graph& graph);
/// Also shapes that are known, and If on a constant. A result much larger than its inputs is left
/// to be computed at run time.
bool fold_constants(Graph& graph, const GraphTools& tools);
/// Into the convolution or Gemm before it.
bool fold_batch_norm(Graph& graph);
/// Adds to `aliases`, by the name that stays, the names of merged float matrices. Without it, only
/// small constants are compared: large ones may be costly to compute, and readers merge those.
bool merge_equal_constants(Graph& graph,
                           std::map<std::string, std::vector<std::string>>* aliases = nullptr);
/// Exact matches become LayerNormalization and RMSNormalization over the last axis, with a scale
/// (and, for the first, a bias) of that axis's length; each only if `newest_opset` has it.
bool fuse_norms(Graph& graph, int64_t newest_opset);
/// Exact matches become Gelu (either form) and Swish, which is SiLU; likewise.
bool fuse_activations(Graph& graph, int64_t newest_opset);

/// Makes each Random* op give the same seeded noise on every run, and in every graph that has
/// those ops in the same order.
bool fix_random_ops(Graph& graph);

/// Fixes the sizes of inputs, each named itself or by the symbol of one of its axes.
void set_input_shapes(Graph& graph, const std::vector<ShapeOption>& shapes);

/// Lowerings fuse whatever the graph's own opset is.
constexpr int64_t kAnyOpset = 1000;

/// Every pass above but the fusions, until nothing changes. Types are inferred at the end.
void simplify(Graph& graph, const GraphTools& tools);
/// The fusions. They come last, because libonnx infers no types through an op from a later opset
/// and ONNX Runtime does not run one.
void fuse(Graph& graph, int64_t newest_opset);

/// Makes every fp16 value fp32. With `round`, each result that was fp16 is rounded through fp16,
/// as a device would. Inputs and outputs become fp32 too. Types must have been inferred.
void widen_to_float32(Graph& graph, bool round);

}  // namespace snugfit
