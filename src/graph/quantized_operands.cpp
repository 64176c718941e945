#include "graph/quantized_operands.h"

#include <algorithm>
#include <ranges>

#include "base/cast.h"
#include "base/error.h"
#include "base/strided.h"
#include "graph/layers.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr size_t kLongestPath = 4;

/// The axis of a node's first input that becomes `axis` of its output.
int64_t axis_before(const Node& node, int64_t axis, int rank) {
  if (is_any(node, {"Identity", "Cast"})) return axis;
  if (node.is("Gather") && node.integer("axis", 0) == 0 && axis == -1 && rank > 1) return axis;
  const std::vector<int> order =
      node.is("Transpose") ? transpose_order(node, rank) : std::vector<int>();
  if (order.empty() || axis < -rank || axis >= rank) fail("its scales cannot be followed");
  return order[(axis + rank) % rank];
}

}  // namespace

std::optional<Tensor> constant_behind(const std::string& value, const Graph& graph,
                                      const GraphIndex& index) {
  const std::optional<ConstantView> view = view_constant(value, graph, index);
  if (!view) return std::nullopt;
  Tensor tensor = view->values;
  for (const Node* node : view->path) {
    if (node->is("Cast")) {
      const std::optional<DType> to = onnx_type(node->integer("to", 0));
      if (!to || !is_numeric(*to) || bits_of(*to) < 8 || !is_numeric(tensor.dtype()))
        return std::nullopt;
      tensor = cast(tensor, *to);
    } else if (node->is("Transpose")) {
      if (bits_of(tensor.dtype()) < 8) return std::nullopt;
      tensor = permuted(tensor, transpose_order(*node, tensor.rank()));
    }
  }
  return tensor;
}

Tensor OperandDecoder::constant(const std::string& value) const {
  const std::optional<Tensor> tensor = constant_behind(value, builder_.graph(), index_);
  if (!tensor) fail("\"{}\" is not a constant", value);
  return *tensor;
}

std::optional<Tensor> OperandDecoder::optional_constant(const std::string& value) const {
  return value.empty() ? std::nullopt : std::optional(constant(value));
}

std::vector<const Node*> OperandDecoder::path_to(const std::string& codes) const {
  std::vector<const Node*> path;
  for (const Node* node = index_.producer(codes); node != nullptr && path.size() < kLongestPath;
       node = index_.producer(node->input(0))) {
    const Tensor* source = builder_.graph().constant(node->input(0));
    const bool casts_nothing = node->is("Cast") && source != nullptr &&
                               source->dtype() == onnx_type(node->integer("to", 0));
    if (!casts_nothing &&
        !is_any(*node, {"Identity", "Transpose", "Gather", "Reshape", "Squeeze", "Unsqueeze"}))
      break;
    path.push_back(node);
  }
  return path;
}

bool OperandDecoder::is_weight(const std::string& codes) const {
  const std::vector<const Node*> path = path_to(codes);
  return builder_.graph().constant(path.empty() ? codes : path.back()->input(0)) != nullptr;
}

std::string OperandDecoder::add_weight(const QuantizedOperand& operand, const std::string& form,
                                       int bits, Tensor values) {
  QuantizedWeight weight{builder_.constant(operand.codes + "/decoded", std::move(values)), bits};
  for (const std::string& table : {operand.scale, operand.zero})
    if (builder_.graph().constant(table) != nullptr) weight.tables.insert(table);
  uses.push_back({operand.codes, fmt::format("{}\n{}\n{}", form, operand.scale, operand.zero),
                  std::move(weight)});
  return uses.back().weight.decoded_name;
}

std::string OperandDecoder::decode_weight(QuantizedOperand operand) {
  const std::vector<const Node*> path = path_to(operand.codes);
  if (!path.empty()) operand.codes = path.back()->input(0);
  const Tensor codes = constant(operand.codes);
  LinearGrid grid{optional_constant(operand.scale).value_or(float_tensor(DType::Float32, {}, {1})),
                  optional_constant(operand.zero), operand.axis, operand.block_size};
  std::string form;
  if (grid.scale.count() > 1 || (grid.zero && grid.zero->count() > 1)) {
    if (!path.empty() && (grid.scale.rank() > 1 || grid.block_size > 0))
      fail("its scales cannot be followed");
    for (const Node* node : path) grid.axis = axis_before(*node, grid.axis, codes.rank());
    form =
        fmt::format("{} {}", grid.axis < 0 ? grid.axis + codes.rank() : grid.axis, grid.block_size);
  }
  std::string value = add_weight(operand, form, bits_of(codes.dtype()), dequantized(codes, grid));
  for (const Node* node : path | std::views::reverse) {
    if (is_any(*node, {"Identity", "Cast"})) continue;
    std::vector<std::string> inputs = node->inputs;
    inputs[0] = value;
    value = builder_.add(node->op, inputs, node->attributes);
  }
  return value;
}

std::string OperandDecoder::floats_of(const QuantizedOperand& operand) {
  if (is_weight(operand.codes)) return decode_weight(operand);
  if (const Node* dynamic = index_.producer(operand.codes, "DynamicQuantizeLinear");
      dynamic != nullptr && dynamic->output(2) == operand.zero) {
    if (dynamic->output(1) == operand.scale) return dynamic->input(0);
    if (operand.scale.empty()) return builder_.add("Div", {dynamic->input(0), dynamic->output(1)});
  }
  const auto has_several = [&](const std::string& table) {
    const Shape sizes = builder_.graph().type_of(table).sizes().value_or(Shape());
    return std::ranges::any_of(sizes, [](int64_t size) { return size != 1; });
  };
  if (has_several(operand.scale) || has_several(operand.zero))
    fail("only a weight may have several scales");
  std::vector<std::string> inputs{
      operand.codes, operand.scale.empty() ? builder_.scalar(DType::Float32, 1) : operand.scale};
  if (!operand.zero.empty()) inputs.push_back(operand.zero);
  return builder_.add("DequantizeLinear", inputs);
}

}  // namespace snugfit
