#include "formats/mnn/lowering/rules.h"

#include <algorithm>
#include <array>
#include "graph/recurrent.h"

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

constexpr std::string_view kReduce = "keepdims noop_with_empty_axes";
constexpr std::string_view kArg = "axis keepdims select_last_index";

constexpr std::string_view kRandom = "dtype high low mean scale shape";
constexpr std::string_view kRandomLimits =
    "No `seed` and no float64; MNN draws the same numbers on every run";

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
    {"AveragePool", lower_pool, decompose::kPool, "", is_native_pool},
    {"BitShift", lower_bit_shift, "direction"},
    {"BitwiseAnd", binary_op<Binary::BitAnd>},
    {"BitwiseNot", lower_bitwise_not},
    {"BitwiseOr", binary_op<Binary::BitOr>},
    {"BitwiseXor", binary_op<Binary::BitXor>},
    {"Cast", lower_cast, "round_mode saturate to", "A cast to float16 does not round"},
    {"Ceil", unary_op<Unary::Ceil>},
    {"Clip", lower_clip},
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
    {"Div", binary_op<Binary::Div>},
    {"Elu", lower_elu, "alpha"},
    {"Equal", lower_equal},
    {"Erf", unary_op<Unary::Erf>},
    {"Exp", unary_op<Unary::Exp>, "", "MNN limits the argument to -87..87"},
    {"Expand", lower_expand},
    {"Flatten", lower_flatten, "axis"},
    {"Floor", unary_op<Unary::Floor>},
    {"Gather", lower_gather, "axis"},
    {"GatherElements", lower_gather_elements, "axis"},
    {"GatherND", lower_gather_nd, "batch_dims"},
    {"Gelu", lower_gelu, "approximate"},
    {"Gemm", lower_gemm, "alpha beta transA transB", "Floats"},
    {"GlobalAveragePool", lower_global_pool},
    {"GlobalMaxPool", lower_global_pool},
    {"Greater", binary_op<Binary::Greater>},
    {"GreaterOrEqual", binary_op<Binary::GreaterOrEqual>},
    {"HardSigmoid", lower_hard_sigmoid, "alpha beta"},
    {"HardSwish", lower_hard_sigmoid},
    {"Identity", lower_identity},
    {"If", lower_if, "else_branch then_branch"},
    {"IsInf", lower_is_inf, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan},
    {"LayerNormalization", lower_layer_norm, "axis epsilon stash_type"},
    {"LeakyRelu", lower_relu, "alpha"},
    {"Less", binary_op<Binary::Less>},
    {"LessOrEqual", binary_op<Binary::LessOrEqual>},
    {"Log", unary_op<Unary::Log>},
    {"LogSoftmax", lower_softmax, "axis"},
    {"Loop", lower_loop, "body"},
    {"MatMul", lower_matmul, "", "Floats"},
    {"Max", binary_op<Binary::Max>},
    {"MaxPool", lower_pool, decompose::kPool, "", is_native_pool},
    {"Min", binary_op<Binary::Min>},
    {"Mod", lower_mod, "fmod"},
    {"Mul", binary_op<Binary::Mul>},
    {"Neg", unary_op<Unary::Neg>},
    {"NonZero", lower_non_zero},
    {"Not", lower_not},
    {"Or", binary_op<Binary::BitOr>},
    {"PRelu", lower_prelu},
    {"Pad", lower_pad, "mode", "", is_native_pad},
    {"Pow", lower_pow},
    {"RMSNormalization", lower_layer_norm, "axis epsilon stash_type"},
    {"RandomNormal", lower_random, kRandom, kRandomLimits},
    {"RandomNormalLike", lower_random, kRandom, kRandomLimits},
    {"RandomUniform", lower_random, kRandom, kRandomLimits},
    {"RandomUniformLike", lower_random, kRandom, kRandomLimits},
    {"Range", lower_range},
    {"Reciprocal", unary_op<Unary::Reciprocal>},
    {kRecurrentProduct, lower_recurrent_product, "count direction first"},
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
    {"Resize", lower_resize, decompose::kResize, "", is_native_resize},
    {"Round", lower_round},
    {"ScatterElements", lower_scatter_elements, "axis reduction", kScatterLimits},
    {"ScatterND", lower_scatter_nd, "reduction", kScatterLimits},
    {"Selu", lower_elu, "alpha gamma"},
    {"Shape", lower_shape, "end start"},
    {"Sigmoid", lower_sigmoid},
    {"Sign", unary_op<Unary::Sign>},
    {"Sin", unary_op<Unary::Sin>},
    {"Sinh", unary_op<Unary::Sinh>},
    {"Size", lower_size},
    {"Slice", lower_slice, "", "", is_native_slice},
    {"Softmax", lower_softmax, "axis", "A row that is all -inf gives zeros, not NaN"},
    {"Softplus", lower_softplus},
    {"Softsign", lower_softsign},
    {"SpaceToDepth", lower_depth_and_space, "blocksize"},
    {"Split", lower_split, "axis num_outputs", "", has_fixed_split_sizes},
    {"Sqrt", unary_op<Unary::Sqrt>},
    {"Squeeze", lower_squeeze},
    {"Sub", binary_op<Binary::Sub>},
    {"Sum", binary_op<Binary::Add>},
    {"Swish", lower_swish, "alpha"},
    {"Tan", unary_op<Unary::Tan>},
    {"Tanh", unary_op<Unary::Tanh>},
    {"Tile", lower_tile},
    {"TopK", lower_top_k, decompose::kTopK, "", decompose::has_ties_in_any_order},
    {"Transpose", lower_transpose, "perm"},
    {"Unsqueeze", lower_squeeze},
    {"Where", lower_where},
    {"Xor", binary_op<Binary::BitXor>},
});
static_assert(std::ranges::is_sorted(kRules, {}, &Rule::op));

}  // namespace

std::span<const Rule> rules() { return kRules; }

const Rule* rule_for(const Node& node) { return find_row(kRules, node); }

}  // namespace snugfit::mnn
