#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/editing.h"

/// The one analysis of which constants are weights, how their layers read them, and which biases
/// belong to those layers. Its results point into the graph, and hold as long as the index does.
namespace snugfit {

/// A constant, as a node sees it through any Transpose, Cast and Identity ops.
struct ConstantView {
  std::string name;
  Tensor values;                  ///< as stored
  std::vector<int> axes;          ///< for each axis of the view, the stored one
  std::vector<const Node*> path;  ///< those ops, starting at the constant
  bool is_tied = false;  ///< whether anything else reads the constant or a value on the path

  int rank() const { return values.rank(); }
  int64_t size(int axis) const { return values.shape().at(axes.at(axis)); }
  /// With its axes in this order, and then as a matrix of so many rows.
  ConstantView as_matrix(const Shape& order, int64_t rows) const;
};

std::optional<ConstantView> view_constant(const std::string& value, const Graph& graph,
                                          const GraphIndex& index);
/// As `view_constant`, if the constant has two axes or more and holds floats all along the path.
std::optional<ConstantView> view_weight(const std::string& value, const Graph& graph,
                                        const GraphIndex& index);
/// For each axis of a Transpose's result, that of its input. Empty if it does not suit the rank.
std::vector<int> transpose_order(const Node& transpose, int rank);

/// A constant that adds one value to each output channel of a layer, and does nothing else.
struct Bias {
  std::string name;
  Tensor values;
  std::string sum;  ///< the layer's result with the bias added
};

/// The third input of a Gemm or a convolution, or the other term of the Add that alone reads a
/// MatMul.
std::optional<Bias> find_bias(const Node& layer, int64_t outputs, const Graph& graph,
                              const GraphIndex& index);

/// One use of a weight by a matrix product, a convolution, a recurrent op or a look-up.
struct GraphLayer {
  const Node* node;
  size_t operand;  ///< the weight's place among the node's inputs
  ConstantView weight;
  int out_axis;  ///< of the stored weight
  int in_axis;   ///< likewise

  const std::string& input() const { return node->input(operand == 0 ? 1 : 0); }
  int64_t outputs() const { return weight.values.shape()[out_axis]; }
  int64_t inputs() const { return weight.values.shape()[in_axis]; }
  /// Whether it multiplies the rows of its input, as they are, by a matrix.
  bool is_linear() const;
};

/// None unless that input of the node is a weight.
std::optional<GraphLayer> layer_of(const Node& node, size_t operand, const Graph& graph,
                                   const GraphIndex& index);
/// In the order of the nodes, those within bodies included.
std::vector<GraphLayer> find_layers(const Graph& graph, const GraphIndex& index);

}  // namespace snugfit
