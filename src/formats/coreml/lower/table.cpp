#include "formats/coreml/lower/table.h"

#include <algorithm>
#include <array>
#include "graph/recurrent.h"

namespace snugfit::coreml {
namespace {

constexpr std::string_view kReduce = "keepdims noop_with_empty_axes";
constexpr std::string_view kConstantAxes = "Constant axes";
constexpr std::string_view kArgExtreme = "axis keepdims select_last_index";
constexpr std::string_view kRecurrent =
    "activations direction hidden_size input_forget layout linear_before_reset";

constexpr auto kRows = std::to_array<LoweringRow>({
    {"Abs", lower_unary, "abs"},
    {"Acos", lower_unary, "acos"},
    {"Add", lower_arithmetic, "add"},
    {"And", lower_arithmetic, "logical_and"},
    {"ArgMax", lower_arg_extreme, "reduce_argmax", kArgExtreme},
    {"ArgMin", lower_arg_extreme, "reduce_argmin", kArgExtreme},
    {"Asin", lower_unary, "asin"},
    {"Atan", lower_unary, "atan"},
    {"Atanh", lower_unary, "atanh"},
    {"AveragePool", lower_pool, "avg_pool", decompose::kPool, "", is_native_pool},
    {"BatchNormalization", lower_batch_norm, "batch_norm", "epsilon momentum training_mode", "",
     is_native_channel_norm},
    {"Cast", lower_cast, "cast", "round_mode saturate to"},
    {"CastLike", lower_cast, "cast", "round_mode saturate"},
    {"Ceil", lower_unary, "ceil"},
    {"Clip", lower_clip, "clip"},
    {"Concat", lower_concat, "concat", "axis"},
    {"ConstantOfShape", lower_constant_of_shape, "fill", "value"},
    {"Conv", lower_conv, "conv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", lower_conv_transpose, "conv_transpose",
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"Cos", lower_unary, "cos"},
    {"Cosh", lower_unary, "cosh"},
    {"CumSum", lower_cum_sum, "cumsum", "exclusive reverse", "Constant axis"},
    {"DepthToSpace", lower_depth_to_space, "transpose depth_to_space pixel_shuffle",
     "blocksize mode"},
    {"Div", lower_div, "real_div floor_div"},
    {"Elu", lower_elu, "elu", "alpha"},
    {"Equal", lower_comparison, "equal"},
    {"Erf", lower_unary, "erf"},
    {"Exp", lower_unary, "exp"},
    {"Expand", lower_expand, "tile"},
    {"Flatten", lower_flatten, "reshape flatten2d", "axis"},
    {"Floor", lower_unary, "floor"},
    {"GRU", lower_recurrent, "gru", kRecurrent, "", is_native_recurrent},
    {"Gather", lower_gather, "gather slice_by_index", "axis"},
    {"GatherElements", lower_gather_elements, "gather_along_axis", "axis"},
    {"GatherND", lower_gather_nd, "gather_nd", "batch_dims"},
    {"Gelu", lower_gelu, "gelu", "approximate"},
    {"Gemm", lower_gemm, "linear matmul", "alpha beta transA transB"},
    {"GlobalAveragePool", lower_global_pool, "reduce_mean"},
    {"GlobalMaxPool", lower_global_pool, "reduce_max"},
    {"Greater", lower_comparison, "greater"},
    {"GreaterOrEqual", lower_comparison, "greater_equal"},
    {"HardSigmoid", lower_hard_sigmoid, "sigmoid_hard", "alpha beta"},
    {"Identity", lower_identity, "identity"},
    {"If", lower_if, "cond", "else_branch then_branch", "Branches of equal rank"},
    {"InstanceNormalization", lower_instance_norm, "instance_norm", "epsilon", "",
     is_native_channel_norm},
    {"IsInf", lower_is_inf, "equal", "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan, "not_equal"},
    {"LSTM", lower_recurrent, "lstm", kRecurrent, "", is_native_recurrent},
    {"LayerNormalization", lower_layer_norm, "layer_norm", "axis epsilon stash_type"},
    {"LeakyRelu", lower_leaky_relu, "leaky_relu", "alpha"},
    {"Less", lower_comparison, "less"},
    {"LessOrEqual", lower_comparison, "less_equal"},
    {"Log", lower_with_epsilon, "log"},
    {"LogSoftmax", lower_log_softmax, "reduce_log_sum_exp sub", "axis"},
    {"Loop", lower_loop, "while_loop", "body",
     "Stacked outputs need a trip count, and sizes that are fixed or those of a carried value"},
    {"MatMul", lower_mat_mul, "linear matmul"},
    {"Max", lower_extreme, "maximum"},
    {"MaxPool", lower_pool, "max_pool", decompose::kPool, "", is_native_pool},
    {"Min", lower_extreme, "minimum"},
    {"Mod", lower_mod, "mod floor_div", "fmod"},
    {"Mul", lower_arithmetic, "mul"},
    {"Neg", lower_neg, "mul"},
    {"NonZero", lower_non_zero, "non_zero"},
    {"Not", lower_unary, "logical_not"},
    {"Or", lower_arithmetic, "logical_or"},
    {"PRelu", lower_prelu, "prelu select"},
    {"Pad", lower_pad, "pad", "mode", "", is_native_pad},
    {"Pow", lower_pow, "pow exp2"},
    {"RMSNormalization", lower_rms_norm, "reduce_mean rsqrt", "axis epsilon stash_type",
     "Computed in fp32"},
    {"RandomNormal", lower_random, "random_normal", "dtype mean scale seed shape"},
    {"RandomNormalLike", lower_random, "random_normal", "dtype mean scale seed"},
    {"RandomUniform", lower_random, "random_uniform", "dtype high low seed shape"},
    {"RandomUniformLike", lower_random, "random_uniform", "dtype high low seed"},
    {"Range", lower_range, "range_1d"},
    {"Reciprocal", lower_with_epsilon, "inverse"},
    {kRecurrentProduct, lower_recurrent_product, "linear", "count direction first"},
    {"ReduceL1", lower_reduce, "reduce_l1_norm", kReduce, kConstantAxes},
    {"ReduceL2", lower_reduce, "reduce_l2_norm", kReduce, kConstantAxes},
    {"ReduceLogSum", lower_reduce, "reduce_log_sum", kReduce, kConstantAxes},
    {"ReduceLogSumExp", lower_reduce, "reduce_log_sum_exp", kReduce, kConstantAxes},
    {"ReduceMax", lower_reduce, "reduce_max", kReduce, kConstantAxes},
    {"ReduceMean", lower_reduce, "reduce_mean", kReduce, kConstantAxes},
    {"ReduceMin", lower_reduce, "reduce_min", kReduce, kConstantAxes},
    {"ReduceProd", lower_reduce, "reduce_prod", kReduce, kConstantAxes},
    {"ReduceSum", lower_reduce, "reduce_sum", kReduce, kConstantAxes},
    {"ReduceSumSquare", lower_reduce, "reduce_sum_square", kReduce, kConstantAxes},
    {"Relu", lower_relu, "relu"},
    {"Reshape", lower_reshape, "reshape", "allowzero"},
    {"Resize", lower_resize, "upsample_nearest_neighbor upsample_bilinear", decompose::kResize, "",
     is_native_resize},
    {"Round", lower_round, "floor select"},
    {"STFT", lower_stft, "conv", "onesided", "", is_native_stft},
    {"ScatterElements", lower_scatter_elements, "scatter_along_axis", "axis reduction"},
    {"ScatterND", lower_scatter_nd, "scatter_nd", "reduction"},
    {"Selu", lower_selu, "elu mul", "alpha gamma"},
    {"Shape", lower_shape, "shape", "end start"},
    {"Sigmoid", lower_unary, "sigmoid"},
    {"Sign", lower_unary, "sign"},
    {"Sin", lower_unary, "sin"},
    {"Sinh", lower_unary, "sinh"},
    {"Size", lower_size, "shape reduce_prod"},
    {"Slice", lower_slice, "slice_by_index", "", "", is_native_slice},
    {"Softmax", lower_softmax, "softmax", "axis"},
    {"Softplus", lower_softplus, "relu exp log"},
    {"Softsign", lower_unary, "softsign"},
    {"SpaceToDepth", lower_space_to_depth, "transpose space_to_depth", "blocksize"},
    {"Split", lower_split, "split", "axis num_outputs", "", has_fixed_split_sizes},
    {"Sqrt", lower_unary, "sqrt"},
    {"Squeeze", lower_squeeze, "squeeze reshape"},
    {"Sub", lower_arithmetic, "sub"},
    {"Sum", lower_arithmetic, "add"},
    {"Swish", lower_swish, "silu", "alpha"},
    {"Tan", lower_unary, "tan"},
    {"Tanh", lower_unary, "tanh"},
    {"Tile", lower_tile, "tile"},
    {"TopK", lower_top_k, "topk", decompose::kTopK, "Constant k", decompose::has_ties_in_any_order},
    {"Transpose", lower_transpose, "transpose", "perm"},
    {"Unsqueeze", lower_unsqueeze, "expand_dims reshape"},
    {"Where", lower_where, "select"},
    {"Xor", lower_arithmetic, "logical_xor"},
});
static_assert(std::ranges::is_sorted(kRows, {}, &LoweringRow::op));

}  // namespace

std::span<const LoweringRow> lowering_table() { return kRows; }

const LoweringRow* find_lowering(const Node& node) { return find_row(kRows, node); }

bool takes_any_rank(const Node& node) {
  static constexpr auto kOps = std::to_array<std::string_view>(
      {"Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
  return std::ranges::count(kOps, node.op) > 0;
}

}  // namespace snugfit::coreml
