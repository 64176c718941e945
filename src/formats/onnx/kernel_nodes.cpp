#include "formats/onnx/kernel_nodes.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/op_kinds.h"
#include "graph/rotate_last_axis.h"

namespace snugfit::onnx_format {
namespace {

/// The permutation that moves the channels from axis 1 to the last, or back.
Shape channel_order(int rank, bool to_last) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_last ? order.begin() + 2 : order.end() - 1, order.end());
  return order;
}

std::string byte(GraphBuilder& builder, uint8_t value) {
  return builder.constant(builder.prefix + "/byte",
                          Tensor::of(DType::UInt8, {}, std::vector{value}));
}

std::string flattened(GraphBuilder& builder, const std::string& value) {
  return builder.add("Reshape", {value, builder.integers({-1})});
}

void move_to_runtime_domain(Node& node, Graph& graph, DType result) {
  node.domain = kRuntimeDomain;
  graph.opsets.try_emplace(node.domain, 1);
  // libonnx knows nothing of such ops, so the types of their results are declared.
  for (const std::string& output : node.outputs)
    if (!output.empty()) graph.types[output].dtype = result;
}

}  // namespace

KernelNodes::KernelNodes(Graph& graph, Ops ops, NextGate next_gate)
    : ops_(ops), next_gate_(std::move(next_gate)) {
  for_each_body(graph.main, [&](const Body& body) {
    for (const Node& node : body.nodes) bodies_[&node] = &body;
  });
}

void KernelNodes::multiply(const GraphLayer& layer, Form form, WeightDecoder& weight,
                           GraphBuilder& builder) {
  std::string result = form == Form::BlockProduct ? block_product(layer, weight, builder)
                                                  : integer_product(layer, weight, builder);
  if (const std::string& bias = layer.node->input(2); !bias.empty())
    result = builder.add("Add", {result, bias});
  if (!layer.is_linear())
    builder.add("Transpose", {result}, {{"perm", channel_order(layer.weight.rank(), false)}});
  if (!builder.nodes.back().domain.empty()) {
    builder.graph().types.erase(result);
    builder.graph().types[layer.node->output()].dtype = compute_type(layer);
  }
}

std::string KernelNodes::rows_of(const GraphLayer& layer, GraphBuilder& builder) {
  if (layer.is_linear()) return layer.input();
  return builder.add("Transpose", {layer.input()},
                     {{"perm", channel_order(layer.weight.rank(), true)}});
}

// Each row is scaled by its own peak, so no row's result depends on the others in its batch.
const KernelNodes::RoundedRows& KernelNodes::rounded_rows(const GraphLayer& layer, bool rotates,
                                                          GraphBuilder& builder) {
  const auto [entry, is_new] =
      rounded_.try_emplace({bodies_.at(layer.node), layer.input(), layer.is_linear(), rotates});
  RoundedRows& rounded = entry->second;
  if (!is_new) return rounded;
  std::string rows = rows_of(layer, builder);
  if (compute_type(layer) != DType::Float32) rows = builder.cast(rows, DType::Float32);
  if (rotates) rows = rotate_last_axis(rows, add_rotation_matrix(builder), builder);
  std::string peaks = builder.add_with_axes("ReduceMax", builder.add("Abs", {rows}), {-1});
  // Where there are no rows, ONNX Runtime ignores a negative axis, and leaves that one as it was.
  peaks = builder.add(
      "Slice", {peaks, builder.integers({0}), builder.integers({1}), builder.integers({-1})});
  rounded.peaks = builder.add(
      "Max", {peaks, builder.scalar(DType::Float32, std::numeric_limits<float>::min())});
  const std::string step = builder.scalar(DType::Float32, 1.0F / INT8_MAX);
  rounded.zero = byte(builder, 128);
  rounded.codes = builder.add("QuantizeLinear",
                              {builder.add("Div", {rows, rounded.peaks}), step, rounded.zero});
  // ONNX Runtime fuses the product with its scaling only if it finds a Mul of two scales. So the
  // step comes from an op that it does not fold.
  rounded.step = builder.add("DequantizeLinear", {byte(builder, 1), step});
  return rounded;
}

std::string KernelNodes::integer_product(const GraphLayer& layer, WeightDecoder& weight,
                                         GraphBuilder& builder) {
  const RoundedRows& rows = rounded_rows(layer, weight.packed().encoding().is_rotated, builder);
  const bool unpacks = weight.packed().encoding().scheme.bits < 8;
  const std::string gate = unpacks ? next_gate_(layer.weight.values.count()) : "";
  std::vector<std::string> operands{rows.codes, weight.columns(/*with_taps=*/false, gate),
                                    rows.zero};
  if (!weight.packed().has_signed_codes())
    operands.push_back(weight.packed().encoding().scheme.asymmetric ? weight.zero_points()
                                                                    : rows.zero);
  const std::string sums = builder.cast(builder.add("MatMulInteger", operands), DType::Float32);
  const std::string scales =
      builder.add("Mul", {rows.step, flattened(builder, weight.scales(DType::Float32))});
  // The peaks stay out of those scales, since the fused kernel would apply them to a bias too.
  std::string result = builder.add("Mul", {builder.add("Mul", {sums, scales}), rows.peaks});
  return compute_type(layer) == DType::Float32 ? result : builder.cast(result, compute_type(layer));
}

std::string KernelNodes::block_product(const GraphLayer& layer, WeightDecoder& weight,
                                       GraphBuilder& builder) const {
  const Encoding& encoding = weight.packed().encoding();
  const bool has_blocks = weight.packed().kernel_block() > 0;
  const int64_t block = has_blocks ? weight.packed().kernel_block() : kActivationBlock;
  const auto for_each_block = [&](const std::string& table) {
    if (has_blocks) return table;
    return builder.add("Expand",
                       {table, builder.integers({layer.outputs(), layer.inputs() / block})});
  };
  std::string codes = weight.part(".q");
  if (!layer.is_linear() || !has_blocks) {
    const Shape shape{layer.outputs(), layer.inputs() / block, -1};
    codes = builder.add("Reshape", {codes, builder.integers(shape)});
  } else if (encoding.table_type != compute_type(layer)) {
    // In a session that folds nothing, the kernel would pack constant codes without their scales,
    // and return garbage. Any other session removes this node.
    codes = builder.add("Identity", {codes});
  }
  const std::string scales = for_each_block(weight.scales(compute_type(layer)));
  std::vector<std::string> inputs{rows_of(layer, builder), codes, scales};
  if (encoding.scheme.asymmetric) inputs.push_back(for_each_block(weight.part(".z")));
  // At level 4 the kernel rounds each block of activations to int8.
  std::string product = builder.add("MatMulNBits", inputs,
                                    {{"K", layer.inputs()},
                                     {"N", layer.outputs()},
                                     {"bits", int64_t{encoding.scheme.bits}},
                                     {"block_size", block},
                                     {"accuracy_level", int64_t{ops_ < Ops::WeightOnly ? 4 : 0}}});
  move_to_runtime_domain(builder.nodes.back(), builder.graph(), compute_type(layer));
  return product;
}

void KernelNodes::lstm(const Node& node, WeightDecoder& input_weight, WeightDecoder& state_weight,
                       GraphBuilder& builder) {
  constexpr size_t kFloatInputs = 8;
  Node kernel{"DynamicQuantizeLSTM", node.inputs, node.outputs, node.attributes};
  kernel.attributes.erase("layout");
  kernel.inputs.resize(kFloatInputs);
  for (size_t operand = 1; WeightDecoder* weight : {&input_weight, &state_weight}) {
    const Layout& layout = weight->packed().encoding().layout;
    const std::string table_shape = builder.integers({layout.taps(), layout.rows()});
    const Tensor zero = weight->packed().has_signed_codes()
                            ? Tensor::of(DType::Int8, {1}, std::vector<int8_t>{0})
                            : Tensor::of(DType::UInt8, {1}, std::vector<uint8_t>{128});
    kernel.inputs[operand++] = weight->columns(/*with_taps=*/true);
    kernel.inputs.push_back(
        builder.add("Expand", {flattened(builder, weight->scales(DType::Float32)), table_shape}));
    kernel.inputs.push_back(builder.add("ConstantOfShape", {table_shape}, {{"value", zero}}));
  }
  move_to_runtime_domain(kernel, builder.graph(), DType::Float32);
  builder.nodes.push_back(std::move(kernel));
}

}  // namespace snugfit::onnx_format
