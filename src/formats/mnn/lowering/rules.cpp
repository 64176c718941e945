#include "formats/mnn/lowering/rules.h"

#include <algorithm>
#include <array>

namespace snugfit::mnn {
namespace {

template <Unary kOperation>
void unary_op(const Site& site) {
  lower_unary(site, kOperation);
}

template <Binary kOperation>
void binary_op(const Site& site) {
  lower_binary(site, kOperation);
}

constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
constexpr std::string_view kArg = "axis keepdims select_last_index";
constexpr std::string_view kPool =
    "auto_pad ceil_mode count_include_pad dilations kernel_shape p pads storage_order strides";
constexpr std::string_view kRecurrent =
    "activations clip direction hidden_size input_forget layout linear_before_reset";
constexpr std::string_view kRecurrentLimits = "Sigmoid, Tanh and Relu as activations";
constexpr std::string_view kRandom = "dtype high low mean scale shape";
constexpr std::string_view kRandomLimits =
    "No `seed` and no float64; MNN draws the same numbers on every run";
constexpr std::string_view kQuantize = "axis block_size output_dtype saturate";
constexpr std::string_view kQuantizeLimits = "8- and 16-bit integers, with no blocks";
constexpr std::string_view kScatterLimits = "Of the reductions, `add` and `mul`, on floats";

constexpr auto kRules = std::to_array<Rule>({
    {"Abs", unary_op<Unary::Abs>},
    {"Acos", unary_op<Unary::Acos>},
    {"Acosh", unary_op<Unary::Acosh>},
    {"Add", lower_add},
    {"And", binary_op<Binary::BitAnd>},
    {"ArgMax", lower_arg_extreme, kArg},
    {"ArgMin", lower_arg_extreme, kArg},
    {"Asin", unary_op<Unary::Asin>},
    {"Asinh", unary_op<Unary::Asinh>},
    {"Atan", unary_op<Unary::Atan>},
    {"Atanh", unary_op<Unary::Atanh>},
    {"AveragePool", lower_pool, kPool},
    {"BatchNormalization", lower_batch_norm, "epsilon momentum spatial training_mode",
     "Not in training mode"},
    {"BitShift", lower_bit_shift, "direction"},
    {"BitwiseAnd", binary_op<Binary::BitAnd>},
    {"BitwiseNot", lower_bitwise_not},
    {"BitwiseOr", binary_op<Binary::BitOr>},
    {"BitwiseXor", binary_op<Binary::BitXor>},
    {"Cast", lower_cast, "round_mode saturate to", "A cast to float16 does not round"},
    {"Ceil", unary_op<Unary::Ceil>},
    {"Clip", lower_clip, "max min"},
    {"Compress", lower_compress, "axis"},
    {"Concat", lower_concat, "axis"},
    {"ConstantOfShape", lower_constant_of_shape, "value"},
    {"Conv", lower_conv, "auto_pad dilations group kernel_shape pads strides",
     "1 to 3 spatial axes"},
    {"ConvTranspose", lower_conv_transpose,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     "1 to 3 spatial axes; `output_shape` needs fixed sizes"},
    {"Cos", unary_op<Unary::Cos>},
    {"Cosh", unary_op<Unary::Cosh>},
    {"CumSum", lower_cum_sum, "exclusive reverse"},
    {"DepthToSpace", lower_depth_and_space, "blocksize mode"},
    {"DequantizeLinear", lower_dequantize, kQuantize, kQuantizeLimits},
    {"Div", binary_op<Binary::Div>},
    {"Dropout", lower_identity, "ratio seed", "Not in training mode"},
    {"Elu", lower_elu, "alpha"},
    {"Equal", lower_equal},
    {"Erf", unary_op<Unary::Erf>},
    {"Exp", unary_op<Unary::Exp>, "", "MNN limits the argument to -87..87"},
    {"Expand", lower_expand},
    {"EyeLike", lower_eye_like, "dtype k"},
    {"Flatten", lower_flatten, "axis"},
    {"Floor", unary_op<Unary::Floor>},
    {"GRU", lower_recurrent, kRecurrent, kRecurrentLimits},
    {"Gather", lower_gather, "axis"},
    {"GatherElements", lower_gather_elements, "axis"},
    {"GatherND", lower_gather_nd, "batch_dims"},
    {"Gelu", lower_gelu, "approximate"},
    {"Gemm", lower_gemm, "alpha beta transA transB", "Floats"},
    {"GlobalAveragePool", lower_global_pool},
    {"GlobalMaxPool", lower_global_pool},
    {"Greater", binary_op<Binary::Greater>},
    {"GreaterOrEqual", binary_op<Binary::GreaterOrEqual>},
    {"GridSample", lower_grid_sample, "align_corners mode padding_mode",
     "Linear, on images, with zero or border padding"},
    {"HardSigmoid", lower_hard_sigmoid, "alpha beta"},
    {"HardSwish", lower_hard_sigmoid},
    {"Hardmax", lower_softmax, "axis"},
    {"Identity", lower_identity},
    {"If", lower_if, "else_branch then_branch"},
    {"InstanceNormalization", lower_instance_norm, "epsilon"},
    {"IsInf", lower_is_inf, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan},
    {"LRN", lower_lrn, "alpha beta bias size"},
    {"LSTM", lower_recurrent, kRecurrent, kRecurrentLimits},
    {"LayerNormalization", lower_layer_norm, "axis epsilon stash_type"},
    {"LeakyRelu", lower_relu, "alpha"},
    {"Less", binary_op<Binary::Less>},
    {"LessOrEqual", binary_op<Binary::LessOrEqual>},
    {"Log", unary_op<Unary::Log>},
    {"LogSoftmax", lower_softmax, "axis"},
    {"Loop", lower_loop, "body"},
    {"LpNormalization", lower_lp_norm, "axis p"},
    {"LpPool", lower_pool, kPool},
    {"MatMul", lower_matmul, "", "Floats"},
    {"Max", binary_op<Binary::Max>},
    {"MaxPool", lower_pool, kPool, "No indices"},
    {"Mean", lower_mean},
    {"Min", binary_op<Binary::Min>},
    {"Mod", lower_mod, "fmod"},
    {"Mul", binary_op<Binary::Mul>},
    {"Neg", unary_op<Unary::Neg>},
    {"NonZero", lower_non_zero},
    {"Not", lower_not},
    {"OneHot", lower_one_hot, "axis"},
    {"Or", binary_op<Binary::BitOr>},
    {"PRelu", lower_prelu},
    {"Pad", lower_pad, "mode pads value"},
    {"Pow", lower_pow},
    {"QuantizeLinear", lower_quantize, kQuantize, kQuantizeLimits},
    {"RMSNormalization", lower_layer_norm, "axis epsilon stash_type"},
    {"RNN", lower_recurrent, kRecurrent, kRecurrentLimits},
    {"RandomNormal", lower_random, kRandom, kRandomLimits},
    {"RandomNormalLike", lower_random, kRandom, kRandomLimits},
    {"RandomUniform", lower_random, kRandom, kRandomLimits},
    {"RandomUniformLike", lower_random, kRandom, kRandomLimits},
    {"Range", lower_range},
    {"Reciprocal", unary_op<Unary::Reciprocal>},
    {"ReduceL1", lower_reduce, kReduce},
    {"ReduceL2", lower_reduce, kReduce},
    {"ReduceLogSum", lower_reduce, kReduce},
    {"ReduceLogSumExp", lower_reduce, kReduce},
    {"ReduceMax", lower_reduce, kReduce},
    {"ReduceMean", lower_reduce, kReduce},
    {"ReduceMin", lower_reduce, kReduce},
    {"ReduceProd", lower_reduce, kReduce},
    {"ReduceSum", lower_reduce, kReduce},
    {"ReduceSumSquare", lower_reduce, kReduce},
    {"Relu", lower_relu},
    {"Reshape", lower_reshape, "allowzero"},
    {"Resize", lower_resize,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     "No antialiasing, cropping or kept aspect ratio; `align_corners` needs sizes, or constant "
     "scales that take no fixed size to a fraction"},
    {"Round", lower_round},
    {"STFT", lower_stft, "onesided", "Real signals, and a fixed frame length"},
    {"Scan", lower_scan,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     "From opset 9, with outputs stacked along the first axis"},
    {"Scatter", lower_scatter_elements, "axis"},
    {"ScatterElements", lower_scatter_elements, "axis reduction", kScatterLimits},
    {"ScatterND", lower_scatter_nd, "reduction", kScatterLimits},
    {"Selu", lower_elu, "alpha gamma"},
    {"Shape", lower_shape, "end start"},
    {"Shrink", lower_shrink, "bias lambd"},
    {"Sigmoid", unary_op<Unary::Sigmoid>},
    {"Sign", unary_op<Unary::Sign>},
    {"Sin", unary_op<Unary::Sin>},
    {"Sinh", unary_op<Unary::Sinh>},
    {"Size", lower_size},
    {"Slice", lower_slice, "axes ends starts"},
    {"Softmax", lower_softmax, "axis", "A row that is all -inf gives zeros, not NaN"},
    {"Softplus", lower_softplus},
    {"Softsign", lower_softsign},
    {"SpaceToDepth", lower_depth_and_space, "blocksize"},
    {"Split", lower_split, "axis num_outputs split"},
    {"Sqrt", unary_op<Unary::Sqrt>},
    {"Squeeze", lower_squeeze, "axes"},
    {"Sub", binary_op<Binary::Sub>},
    {"Sum", binary_op<Binary::Add>},
    {"Swish", lower_swish, "alpha"},
    {"Tan", unary_op<Unary::Tan>},
    {"Tanh", unary_op<Unary::Tanh>},
    {"ThresholdedRelu", lower_thresholded_relu, "alpha"},
    {"Tile", lower_tile},
    {"TopK", lower_top_k, "axis k largest sorted",
     "A `k` of at most 2^24, if neither it nor the axis is fixed"},
    {"Transpose", lower_transpose, "perm"},
    {"Trilu", lower_trilu, "upper"},
    {"Unsqueeze", lower_squeeze, "axes"},
    {"Upsample", lower_resize, "mode"},
    {"Where", lower_where},
    {"Xor", binary_op<Binary::BitXor>},
});
static_assert(std::ranges::is_sorted(kRules, {}, &Rule::op));

}  // namespace

std::span<const Rule> rules() { return kRules; }

const Rule* rule_for(const Node& node) {
  const auto* found = std::ranges::lower_bound(kRules, node.op, {}, &Rule::op);
  return found != kRules.end() && node.is(found->op) ? found : nullptr;
}

}  // namespace snugfit::mnn
