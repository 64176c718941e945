#pragma once

#include <cstdint>
#include <string>

#include "nn/ops.h"

/// Each layer takes the checkpoint's tensors `layer`.weight and `layer`.bias.
namespace snugfit::nn {

enum class Activation : uint8_t { Relu, Gelu, Silu, Tanh };
enum class Bias : uint8_t { Absent, Present };

Value activate(Activation activation, const Value& x);

/// Maps [rows, inputs] to [rows, outputs]. Gemm takes the weight as it is stored, so nothing is
/// transposed. The tensors are named by `weight` and `bias`, which is empty if there is none.
Value affine(const Value& x, const std::string& weight, const std::string& bias, int64_t outputs);
Value linear(const std::string& layer, const Value& x, int64_t outputs, Bias bias = Bias::Present);

struct Convolution {
  int64_t channels;
  int64_t kernel_size;  ///< odd, and the same along every axis
  int64_t stride = 1;
  int64_t groups = 1;
  Bias bias = Bias::Present;
};

/// Half a kernel of zeros pads each side.
Value convolve(const std::string& layer, const Value& x, const Convolution& convolution);

inline constexpr float kUsualEpsilon = 1e-5F;
Value layer_norm(const std::string& layer, const Value& x, float epsilon = kUsualEpsilon);
Value batch_norm(const std::string& layer, const Value& x);

}  // namespace snugfit::nn
