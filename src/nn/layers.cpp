#include "nn/layers.h"

#include <numbers>
#include <vector>

namespace snugfit::nn {

Value activate(Activation activation, const Value& x) {
  constexpr int64_t kGeluOpset = 20;
  if (activation == Activation::Relu) return unary("Relu", x);
  if (activation == Activation::Tanh) return unary("Tanh", x);
  if (activation == Activation::Silu) return x * unary("Sigmoid", x);
  if (x.net->graph().opset() >= kGeluOpset) return unary("Gelu", x);
  return x * (unary("Erf", x / std::numbers::sqrt2) + 1) * 0.5;
}

Value affine(const Value& x, const std::string& weight, const std::string& bias, int64_t outputs) {
  std::vector<Value> operands{x, x.net->weight(weight, {outputs, x.width()})};
  if (!bias.empty()) operands.push_back(x.net->weight(bias, {outputs}));
  return x.net->op("Gemm", operands, {x.shape[0], outputs}, {{"transB", int64_t{1}}});
}

Value linear(const std::string& layer, const Value& x, int64_t outputs, Bias bias) {
  x.net->prefix = layer;
  return affine(x, layer + ".weight", bias == Bias::Present ? layer + ".bias" : "", outputs);
}

Value convolve(const std::string& layer, const Value& x, const Convolution& convolution) {
  const auto& [channels, kernel_size, stride, groups, bias] = convolution;
  const size_t axes = x.shape.size() - 2;
  Shape kernel{channels, x.shape[1] / groups};
  kernel.resize(x.shape.size(), kernel_size);
  Shape shape{x.shape[0], channels};
  for (int axis = 2; axis < x.rank(); ++axis)
    shape.push_back(x.shape[axis] == kOpen ? kOpen : divide_up(x.shape[axis], stride));

  Network& net = *x.net;
  net.prefix = layer;
  std::vector<Value> operands{x, net.weight(layer + ".weight", kernel)};
  if (bias == Bias::Present) operands.push_back(net.weight(layer + ".bias", {channels}));
  return net.op("Conv", operands, shape,
                {{"strides", Shape(axes, stride)},
                 {"pads", Shape(2 * axes, kernel_size / 2)},
                 {"group", groups}});
}

Value layer_norm(const std::string& layer, const Value& x, float epsilon) {
  Network& net = *x.net;
  net.prefix = layer;
  return net.op(
      "LayerNormalization",
      {x, net.weight(layer + ".weight", {x.width()}), net.weight(layer + ".bias", {x.width()})},
      x.shape, {{"epsilon", epsilon}});
}

Value batch_norm(const std::string& layer, const Value& x) {
  std::vector<Value> operands{x};
  for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"})
    operands.push_back(x.net->weight(layer + part, {x.shape[1]}));
  x.net->weights().pass_over(layer + ".num_batches_tracked");
  return x.net->op("BatchNormalization", operands, x.shape);
}

}  // namespace snugfit::nn
