#include "architectures/mlp.h"

#include <algorithm>
#include <array>

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "graph/editing.h"
#include "model/foreign_decoding.h"
#include "model/metadata.h"

namespace snugfit {
namespace {

std::string activate(const std::string& x, Activation activation, GraphBuilder& builder) {
  if (activation == Activation::Silu) return builder.add("Mul", {x, builder.add("Sigmoid", {x})});
  return builder.add(activation == Activation::Relu   ? "Relu"
                     : activation == Activation::Gelu ? "Gelu"
                                                      : "Tanh",
                     {x});
}

}  // namespace

Activation activation_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"relu", "gelu", "silu", "tanh"});
  const auto* found = std::ranges::find(kNames, lowercase(name));
  if (found == kNames.end()) fail("--mlp {}: use relu, gelu, silu or tanh", name);
  return static_cast<Activation>(found - kNames.begin());
}

Graph build_mlp(const Model& checkpoint, Activation activation) {
  Graph graph{.metadata = portable_metadata(checkpoint)};
  std::vector<std::string> weights;
  for (const Constant& constant : constants_with_foreign_decoded(checkpoint)) {
    std::vector<std::string> names = constant.aliases;
    names.push_back(constant.name);
    for (const std::string& name : names) {
      const bool is_weight = name.ends_with("weight") && is_float_matrix(constant.values) &&
                             constant.values.rank() == 2;
      if (!is_weight && !(name.ends_with("bias") && is_float(constant.values.dtype())))
        fail("--mlp needs a checkpoint of linear layers alone, but it has \"{}\" of shape {}", name,
             shape_text(constant.values.shape()));
      graph.constants[name] = cast(constant.values, DType::Float32);
      if (is_weight) weights.push_back(name);
    }
  }
  if (weights.empty()) fail("--mlp needs a checkpoint of linear layers, but it has none");
  std::ranges::sort(weights, {}, natural_key);

  std::string x = "input";
  int64_t width = graph.constants[weights.front()].shape()[1];
  graph.main.inputs = {x};
  graph.types[x] = {DType::Float32, std::vector<Dim>{{-1, "batch"}, {width}}};
  GraphBuilder builder(graph);
  size_t used = 0;
  for (const std::string& weight : weights) {
    const std::string layer = weight.substr(0, weight.size() - std::string_view("weight").size());
    const Shape shape = graph.constants[weight].shape();
    if (shape[1] != width)
      fail(
          "--mlp takes layers in the order of their names, but \"{}\" has {} inputs where the "
          "layer before it has {} outputs",
          weight, shape[1], width);
    width = shape[0];
    std::vector<std::string> inputs{used > 0 ? activate(x, activation, builder) : x, weight};
    if (const Tensor* bias = graph.constant(layer + "bias");
        bias != nullptr && bias->shape() == Shape{width})
      inputs.push_back(layer + "bias");
    used += inputs.size() - 1;
    builder.prefix = layer + "linear";
    x = builder.add("Gemm", inputs, {{"transB", int64_t{1}}});
  }
  if (used != graph.constants.size()) fail("--mlp found a bias that belongs to no linear layer");
  builder.name_last_output("logits");
  graph.main.nodes = std::move(builder.nodes);
  graph.main.outputs = {"logits"};
  graph.types["logits"] = {DType::Float32, std::vector<Dim>{{-1, "batch"}, {width}}};
  return graph;
}

}  // namespace snugfit
