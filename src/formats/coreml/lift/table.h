#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace snugfit::coreml {

class Lifter;

/// Returns the op's first output, or nothing if it has defined its outputs itself.
using Lift = std::string(Lifter&);

/// An fp16 op that takes several nodes computes in fp32 between them, and so rounds once, as the
/// one op would.
enum class Rounding : uint8_t { EachNode, Once };

struct LiftingRow {
  std::string_view op;
  Lift* lift;
  std::string_view onnx_ops;  ///< what it mostly becomes, with spaces between
  Rounding rounding = Rounding::EachNode;
};

std::span<const LiftingRow> lifting_table();
/// Null if there is none.
const LiftingRow* find_lifting(std::string_view op);

// elementwise.cpp
Lift lift_unary, lift_binary, lift_not_equal, lift_floor_div, lift_mod, lift_with_epsilon,
    lift_rsqrt, lift_square, lift_exp2, lift_cast, lift_clip, lift_threshold, lift_select,
    lift_with_alpha, lift_relu6, lift_clamped_relu, lift_thresholded_relu, lift_prelu, lift_gelu,
    lift_silu, lift_linear_activation, lift_scaled_tanh, lift_softplus_parametric, lift_quantize,
    lift_dequantize, lift_random;
// shapes.cpp
Lift lift_reshape, lift_reshape_like, lift_expand_dims, lift_squeeze, lift_flatten, lift_transpose,
    lift_concat, lift_stack, lift_split, lift_tile, lift_pad, lift_reverse, lift_shape, lift_fill,
    lift_range, lift_blocks, lift_pixel_unshuffle;
// indexing.cpp
Lift lift_slice_by_index, lift_slice_by_size, lift_slice_update, lift_crop, lift_gather,
    lift_scatter, lift_one_hot, lift_band_part, lift_non_zero, lift_sliding_windows;
// reductions.cpp
Lift lift_reduce, lift_arg_extreme, lift_top_k, lift_argsort, lift_cumsum, lift_softmax,
    lift_layer_norm, lift_batch_norm, lift_instance_norm, lift_l2_norm;
// products.cpp
Lift lift_linear, lift_matmul, lift_einsum, lift_attention;
// windows.cpp
Lift lift_conv, lift_conv_transpose, lift_pool, lift_upsample, lift_resize;
// recurrent.cpp
Lift lift_recurrent;
// control_flow.cpp
Lift lift_cond, lift_while_loop;

}  // namespace snugfit::coreml
