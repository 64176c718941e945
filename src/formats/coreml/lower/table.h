#pragma once

#include <span>
#include <string_view>

#include "formats/coreml/var.h"
#include "model/lowering_driver.h"

namespace snugfit::coreml {

class Lowerer;

/// Returns the node's first output, and defines any others itself.
using Lower = Var(Lowerer&);

struct LoweringRow : NativeOp {
  constexpr LoweringRow(std::string_view op, Lower* lower, std::string_view mil_ops,
                        std::string_view attributes = {}, std::string_view limits = {},
                        bool (*takes)(const NodeView&) = nullptr)
      : NativeOp{op, attributes, limits, takes}, lower(lower), mil_ops(mil_ops) {}

  Lower* lower;
  std::string_view mil_ops;  ///< what it mostly becomes, with spaces between
};

std::span<const LoweringRow> lowering_table();
/// Null if there is none.
const LoweringRow* find_lowering(const Node& node);
/// Whether its lowering copes with ranks above 5 itself.
bool takes_any_rank(const Node& node);

// elementwise.cpp
Lower lower_unary, lower_round, lower_softplus, lower_with_epsilon, lower_arithmetic, lower_extreme,
    lower_comparison, lower_div, lower_mod, lower_pow, lower_neg, lower_is_nan, lower_is_inf,
    lower_cast, lower_where, lower_clip, lower_relu, lower_leaky_relu, lower_prelu, lower_elu,
    lower_selu, lower_hard_sigmoid, lower_gelu, lower_swish, lower_random;
// shapes.cpp
Lower lower_identity, lower_reshape, lower_flatten, lower_squeeze, lower_unsqueeze, lower_transpose,
    lower_depth_to_space, lower_space_to_depth, lower_shape, lower_size, lower_concat, lower_split,
    lower_expand, lower_tile, lower_constant_of_shape, lower_range;
// high_ranks.cpp
/// Whether the node reshapes or transposes a tensor above rank 5 whose sizes only the running
/// program knows, or reads the sizes of one.
bool moves_flexible_high_rank(const NodeView& site);
Lower lower_flexible_high_rank;
// pad.cpp
bool is_native_pad(const NodeView& site);
Lower lower_pad;
// indexing.cpp
bool is_native_slice(const NodeView& site);
Lower lower_slice, lower_gather, lower_gather_elements, lower_gather_nd, lower_scatter_elements,
    lower_scatter_nd, lower_non_zero;
// reductions.cpp
Lower lower_reduce, lower_global_pool, lower_arg_extreme, lower_top_k, lower_cum_sum, lower_softmax,
    lower_log_softmax;
// norms.cpp
bool is_native_channel_norm(const NodeView& site);
Lower lower_layer_norm, lower_rms_norm, lower_batch_norm, lower_instance_norm;
// products.cpp
Lower lower_mat_mul, lower_gemm;
// windows.cpp
bool is_native_pool(const NodeView& site);
bool is_native_stft(const NodeView& site);
Lower lower_conv, lower_conv_transpose, lower_pool, lower_stft;
// resize.cpp
bool is_native_resize(const NodeView& site);
Lower lower_resize;
// recurrent.cpp
bool is_native_recurrent(const NodeView& site);
Lower lower_recurrent, lower_recurrent_product;
// control_flow.cpp
Lower lower_if, lower_loop;

}  // namespace snugfit::coreml
