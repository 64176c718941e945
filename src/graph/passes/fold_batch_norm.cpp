#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "codec/blockwise.h"
#include "graph/editing.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// The weight's axis of output channels, if the layer can take a factor for each.
std::optional<int> channel_axis(const Node& layer) {
  if (layer.is("Conv")) return 0;
  if (layer.is("ConvTranspose") && layer.integer("group", 1) == 1) return 1;
  if (layer.is("Gemm") && layer.get("beta", 1.0F) == 1)
    return layer.integer("transB", 0) != 0 ? 0 : 1;
  return std::nullopt;
}

}  // namespace

// A weight that other nodes share, or of fp16, which scaling could overflow, is left alone.
bool fold_batch_norm(Graph& graph) {
  const GraphIndex index(graph);
  return rewrite_nodes(graph, [&](const Node& norm, GraphBuilder& builder) {
    if (!norm.is("BatchNormalization") || norm.outputs.size() != 1 ||
        norm.integer("training_mode", 0) != 0)
      return false;
    const Node* layer = index.producer(norm.input(0));
    const std::optional<int> axis = layer != nullptr ? channel_axis(*layer) : std::nullopt;
    const Tensor* weight = axis ? graph.constant(layer->input(1)) : nullptr;
    if (weight == nullptr || weight->dtype() != DType::Float32 || weight->rank() < 2 ||
        weight->count() == 0 || !index.has_one_use(norm.input(0)) ||
        !index.has_one_use(layer->input(1)))
      return false;
    const int64_t channels = weight->shape()[*axis];
    std::vector<std::vector<float>> vectors;
    for (const std::string& name :
         {norm.input(1), norm.input(2), norm.input(3), norm.input(4), layer->input(2)}) {
      const Tensor* tensor = graph.constant(name);
      if (!name.empty() && (tensor == nullptr || tensor->shape() != Shape{channels})) return false;
      vectors.push_back(tensor != nullptr ? to_floats(*tensor) : std::vector<float>(channels));
    }
    std::vector<float>&factors = vectors[0], &shifts = vectors[1];
    const std::vector<float>&means = vectors[2], &variances = vectors[3], &biases = vectors[4];
    for (int64_t i = 0; i < channels; ++i) {
      const double factor =
          factors[i] / std::sqrt(double{variances[i]} + norm.get("epsilon", 1e-5F));
      factors[i] = static_cast<float>(factor);
      shifts[i] = static_cast<float>(shifts[i] + (double{biases[i]} - means[i]) * factor);
      if (!std::isfinite(factors[i]) || !std::isfinite(shifts[i])) return false;
    }
    Shape table(weight->rank(), 1);
    table[*axis] = channels;
    // The weight keeps its name. The old layer, which reads it too, is now dead code.
    graph.constants.at(layer->input(1)) =
        shift_and_scale(*weight, float_tensor(DType::Float32, table, factors), {}, DType::Float32);
    Node folded = *layer;
    folded.inputs = {
        layer->input(0), layer->input(1),
        builder.constant(norm.input(2), float_tensor(DType::Float32, {channels}, shifts))};
    folded.outputs = norm.outputs;
    builder.nodes.push_back(std::move(folded));
    return true;
  });
}

}  // namespace snugfit
