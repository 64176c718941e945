#include "architectures/mlp.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "model/metadata.h"

namespace snugfit {

Activation activation_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"relu", "gelu", "silu", "tanh"});
  const auto* found = std::ranges::find(kNames, lowercase(name));
  if (found == kNames.end()) fail("--mlp {}: use relu, gelu, silu or tanh", name);
  return static_cast<Activation>(found - kNames.begin());
}

Graph build_mlp(const Model& checkpoint, Activation activation) {
  Graph graph{.metadata = portable_metadata(checkpoint)};
  nn::Weights weights(checkpoint);
  std::vector<std::string> matrices;
  for (const auto& [name, constant] : weights.by_name()) {
    const Tensor& values = constant->values;
    if (name.ends_with("weight") && is_float_matrix(values) && values.rank() == 2)
      matrices.push_back(name);
    else if (!name.ends_with("bias") || !is_float(values.dtype()))
      fail("--mlp needs a checkpoint of linear layers alone, but it has \"{}\" of shape {}", name,
           shape_text(values.shape()));
  }
  if (matrices.empty()) fail("--mlp needs a checkpoint of linear layers, but it has none");
  std::ranges::sort(matrices, {}, natural_key);
  const auto shape_of = [&](const std::string& name) {
    return weights.by_name().at(name)->values.shape();
  };

  nn::Network net(graph, &weights, graph.opset());
  const Dim batch{nn::kOpen, "batch"};
  nn::Value x = net.input("input", DType::Float32, {batch, {shape_of(matrices.front())[1]}});
  size_t used = 0;
  for (const std::string& weight : matrices) {
    const std::string layer = weight.substr(0, weight.size() - std::string_view("weight").size());
    const Shape shape = shape_of(weight);
    if (shape[1] != x.width())
      fail(
          "--mlp takes layers in the order of their names, but \"{}\" has {} inputs where the "
          "layer before it has {} outputs",
          weight, shape[1], x.width());
    if (used > 0) x = nn::activate(activation, x);
    const std::string bias = layer + "bias";
    const bool has_bias = weights.has(bias) && shape_of(bias) == Shape{shape[0]};
    used += has_bias ? 2 : 1;
    net.prefix = layer + "linear";
    x = nn::affine(x, weight, has_bias ? bias : "", shape[0]);
  }
  if (used != weights.by_name().size()) fail("--mlp found a bias that belongs to no linear layer");
  net.output("logits", x);
  net.finish();
  graph.types["logits"].dims->front() = batch;
  return graph;
}

}  // namespace snugfit
