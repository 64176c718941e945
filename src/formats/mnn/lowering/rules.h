#pragma once

#include <span>
#include <string_view>

#include "formats/mnn/lowering/site.h"

namespace snugfit::mnn {

/// How one of ONNX's ops becomes MNN's.
struct Rule : NativeOp {
  constexpr Rule(std::string_view op, void (*lower)(const Site&), std::string_view attributes = {},
                 std::string_view limits = {}, bool (*takes)(const NodeView&) = nullptr)
      : NativeOp{op, attributes, limits, takes}, lower(lower) {}

  void (*lower)(const Site&);
};

/// Sorted by op.
std::span<const Rule> rules();
/// Null if there is none.
const Rule* rule_for(const Node& node);

// elementwise.cpp
void lower_unary(const Site& site, Unary operation);
void lower_binary(const Site& site, Binary operation);
void lower_add(const Site& site);
void lower_bit_shift(const Site& site);
void lower_bitwise_not(const Site& site);
void lower_cast(const Site& site);
void lower_equal(const Site& site);
void lower_identity(const Site& site);
void lower_is_inf(const Site& site);
void lower_is_nan(const Site& site);
void lower_mod(const Site& site);
void lower_not(const Site& site);
void lower_pow(const Site& site);
void lower_round(const Site& site);
void lower_where(const Site& site);
/// Applies `compute` to the first `count` inputs, and leaves them packed if it can. The spare
/// channels of a packed tensor hold zeros; `keeps_zero` says that they still would.
void lower_elementwise(const Site& site, size_t count, bool keeps_zero,
                       const std::function<Value(const Values&)>& compute);

// activations.cpp
void lower_clip(const Site& site);
void lower_elu(const Site& site);
void lower_gelu(const Site& site);
void lower_hard_sigmoid(const Site& site);
void lower_prelu(const Site& site);
void lower_relu(const Site& site);
void lower_sigmoid(const Site& site);
void lower_softplus(const Site& site);
void lower_softsign(const Site& site);
void lower_swish(const Site& site);

// shapes.cpp
void lower_concat(const Site& site);
void lower_depth_and_space(const Site& site);
void lower_expand(const Site& site);
void lower_flatten(const Site& site);
void lower_reshape(const Site& site);
void lower_shape(const Site& site);
void lower_size(const Site& site);
void lower_squeeze(const Site& site);
void lower_tile(const Site& site);
void lower_transpose(const Site& site);

// generators.cpp
void lower_constant_of_shape(const Site& site);
void lower_range(const Site& site);

// random.cpp
void lower_random(const Site& site);

// slices.cpp
bool is_native_pad(const NodeView& site);
void lower_pad(const Site& site);
bool is_native_slice(const NodeView& site);
void lower_slice(const Site& site);
void lower_split(const Site& site);

// indexing.cpp
void lower_gather(const Site& site);
void lower_gather_elements(const Site& site);
void lower_gather_nd(const Site& site);
void lower_non_zero(const Site& site);
void lower_scatter_elements(const Site& site);
void lower_scatter_nd(const Site& site);

// reductions.cpp
void lower_arg_extreme(const Site& site);
void lower_cum_sum(const Site& site);
void lower_reduce(const Site& site);
void lower_softmax(const Site& site);
void lower_top_k(const Site& site);

// norms.cpp
void lower_layer_norm(const Site& site);

// products.cpp
void lower_gemm(const Site& site);
void lower_matmul(const Site& site);
void lower_recurrent_product(const Site& site);

// convolutions.cpp
void lower_conv(const Site& site);
void lower_conv_transpose(const Site& site);

// pooling.cpp
void lower_global_pool(const Site& site);
bool is_native_pool(const NodeView& site);
void lower_pool(const Site& site);

// resize.cpp
bool is_native_resize(const NodeView& site);
void lower_resize(const Site& site);

// control_flow.cpp
void lower_if(const Site& site);
void lower_loop(const Site& site);

}  // namespace snugfit::mnn
