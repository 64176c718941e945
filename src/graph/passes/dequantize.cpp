#include "graph/passes/dequantize.h"

#include <algorithm>
#include <numeric>

#include "base/cast.h"
#include "base/derivation.h"
#include "base/error.h"
#include "base/strided.h"
#include "graph/op_kinds.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

bool is_vendor_op(const Node& node, std::string_view op) {
  return node.domain == kRuntimeDomain && node.op == op;
}

bool is_dequantize(const Node& node) {
  return node.is("DequantizeLinear") || is_vendor_op(node, "DequantizeLinear");
}

bool is_quantize(const Node& node) {
  return node.is("QuantizeLinear") || is_vendor_op(node, "QuantizeLinear");
}

/// The Gather that makes the value from rows of a constant, if there is one.
const Node* look_up_of(const std::string& value, const Graph& graph, const GraphIndex& index) {
  const Node* gather = index.producer(value, "Gather");
  return gather != nullptr && gather->integer("axis", 0) == 0 &&
                 graph.constant(gather->input(0)) != nullptr
             ? gather
             : nullptr;
}

bool is_matrix_of_codes(const Tensor* tensor) {
  return tensor != nullptr && tensor->rank() >= 2 && is_integer(tensor->dtype()) &&
         bits_of(tensor->dtype()) <= 8;
}

bool casts_to_float(const Node& node) {
  return node.is("Cast") && is_float(onnx_type(node.integer("to", 0)).value_or(DType::Bool));
}

bool casts_codes(const Node& node, const Graph& graph) {
  return casts_to_float(node) && is_matrix_of_codes(graph.constant(node.input(0)));
}

bool is_quantized_op(const Node& node, const Graph& graph) {
  return node.domain == kRuntimeDomain ||
         (is_any(node, {"Cast", "Gather"}) && is_matrix_of_codes(graph.constant(node.input(0)))) ||
         is_any(node, {"DequantizeLinear", "MatMulInteger", "ConvInteger", "QLinearMatMul",
                       "QLinearConv"});
}

/// The first `count` places of an axis.
Tensor cropped(const Tensor& tensor, int axis, int64_t count) {
  if (count < 0 || count > tensor.shape()[axis]) fail("its sizes do not suit its weight");
  if (count == tensor.shape()[axis]) return tensor;
  Shape indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return picked(tensor, axis, std::move(indices));
}

Tensor clipped(const Tensor& codes, const Tensor& least, const Tensor& most) {
  if (!is_integer(codes.dtype()) || bits_of(codes.dtype()) != 8 || least.count() != 1 ||
      most.count() != 1)
    fail("its bounds do not suit its codes");
  return Tensor::deferred(codes.dtype(), codes.shape(), [=] {
    const float low = to_floats(least)[0];
    const float high = to_floats(most)[0];
    std::vector<float> values = to_floats(codes);
    for (float& value : values) value = std::min(std::max(value, low), high);
    return float_tensor(codes.dtype(), codes.shape(), std::move(values)).bytes();
  });
}

/// Bytes that each hold several codes of the last axis.
Tensor unpacked(const Tensor& bytes, int64_t bits) {
  if (bytes.dtype() != DType::UInt8 || bytes.rank() == 0 || (bits != 2 && bits != 4 && bits != 8))
    fail("its codes are not packed in bytes");
  Shape shape = bytes.shape();
  shape.back() *= 8 / bits;
  return bytes.viewed_as(*dtype_named(fmt::format("uint{}", bits)), shape);
}

/// Writes the float form of one node, and throws `Error` if it has none.
class FloatForm {
 public:
  FloatForm(const Node& node, const GraphIndex& index, GraphBuilder& builder)
      : operands(index, builder), node_(node), index_(index), builder_(builder) {}

  /// The value that replaces the node's first output; empty if it is no quantized op.
  std::string write() {
    if (is_dequantize(node_)) return dequantize_linear();
    if (node_.is("Mul")) return scaled_integers();
    if (node_.is("QLinearMatMul")) return rounded(builder_.add("MatMul", {at(0), at(3, -1)}), 6);
    if (node_.is("QLinearConv")) return layer("Conv", 0, 8, 6);
    return node_.domain == kRuntimeDomain ? vendor_op() : "";
  }

  /// For a MatMulInteger or ConvInteger whose result is not simply scaled.
  std::string write_integer_product() {
    if (!is_any(node_, {"MatMulInteger", "ConvInteger"})) return {};
    return builder_.cast(product(node_, "", ""), DType::Int32);
  }

  OperandDecoder operands;

 private:
  /// The operand whose codes, scale and zero point start at this input.
  std::string at(size_t first, int64_t axis = 1) {
    return operands.floats_of(
        {node_.input(first), node_.input(first + 1), node_.input(first + 2), axis});
  }

  /// By the scale and zero point that start at this input.
  std::string rounded(const std::string& value, size_t first) {
    if (node_.input(first + 1).empty()) fail("the type of its result is not stated");
    return builder_.add("QuantizeLinear", {value, node_.input(first), node_.input(first + 1)});
  }

  std::string plus_bias(const std::string& value, size_t input) {
    return node_.input(input).empty() ? value : builder_.add("Add", {value, node_.input(input)});
  }

  std::string as_standard_op() {
    return node_.domain.empty() ? "" : builder_.add(node_.op, node_.inputs, node_.attributes);
  }

  std::string dequantize_linear() {
    if (!operands.is_weight(node_.input(0)) &&
        index_.producer(node_.input(0), "DynamicQuantizeLinear") == nullptr)
      return as_standard_op();
    const std::string value =
        operands.floats_of({node_.input(0), node_.input(1), node_.input(2),
                            node_.integer("axis", 1), node_.integer("block_size", 0)});
    const std::optional<DType> dtype = onnx_type(node_.integer("output_dtype", 0));
    return dtype ? builder_.cast(value, *dtype) : value;
  }

  std::string product(const Node& integers, const std::string& a_scale,
                      const std::string& b_scale) {
    const bool is_conv = integers.is("ConvInteger");
    const std::string a = operands.floats_of({integers.input(0), a_scale, integers.input(2), -2});
    const std::string b =
        operands.floats_of({integers.input(1), b_scale, integers.input(3), is_conv ? 0 : -1});
    return builder_.add(is_conv ? "Conv" : "MatMul", {a, b}, integers.attributes);
  }

  std::string scaled_integers() {
    for (const size_t side : {0, 1}) {
      const std::string& scale = node_.input(1 - side);
      const Node* source = index_.producer(node_.input(side));
      const Node* shift = source != nullptr && source->is("Sub") ? source : nullptr;
      if (shift != nullptr) source = index_.producer(shift->input(0));
      if (source == nullptr || !casts_to_float(*source)) continue;
      const QuantizedOperand operand{source->input(0), scale,
                                     shift != nullptr ? shift->input(1) : ""};
      if (casts_codes(*source, builder_.graph())) return scaled_weight(operand);
      if (const Node* gather = look_up_of(operand.codes, builder_.graph(), index_);
          gather != nullptr && is_matrix_of_codes(builder_.graph().constant(gather->input(0))))
        return scaled_rows(*gather, operand);
      if (shift == nullptr && onnx_type(source->integer("to", 0)) == DType::Float32)
        if (std::string value = scaled_product(*source, scale); !value.empty()) return value;
    }
    return {};
  }

  /// Mul(Sub(Cast(codes), zero), scale), where the Sub is optional.
  std::string scaled_weight(const QuantizedOperand& operand) {
    const Tensor codes = operands.constant(operand.codes);
    const auto table = [&](const Tensor& given) {
      if (given.rank() > codes.rank()) fail("its scale has more axes than its codes");
      Shape shape = given.shape();
      shape.insert(shape.begin(), codes.rank() - given.rank(), 1);
      return given.reshaped(shape);
    };
    LinearGrid grid{table(operands.constant(operand.scale))};
    if (!operand.zero.empty()) grid.zero = table(operands.constant(operand.zero));
    return operands.add_weight(operand, "broadcast", bits_of(codes.dtype()),
                               dequantized(codes, grid));
  }

  /// As `scaled_weight`, for rows that are looked up first. So may their scales be.
  std::string scaled_rows(const Node& gather, QuantizedOperand operand) {
    const Graph& graph = builder_.graph();
    operand.codes = gather.input(0);
    const int rank = graph.constant(operand.codes)->rank();
    for (std::string* table : {&operand.scale, &operand.zero}) {
      if (table->empty()) continue;
      const Node* own = look_up_of(*table, graph, index_);
      if (own != nullptr && own->input(1) == gather.input(1) &&
          graph.constant(own->input(0))->rank() == rank)
        *table = own->input(0);
      else if (operands.constant(*table).rank() >= rank)
        fail("its scales do not follow its rows");
    }
    return builder_.add("Gather", {scaled_weight(operand), gather.input(1)});
  }

  /// Mul(Cast(MatMulInteger(a, b)), Mul(a's scale, b's scale)), or the same with ConvInteger.
  std::string scaled_product(const Node& cast, const std::string& scale) {
    const Node* integers = index_.producer(cast.input(0));
    const Node* scales = index_.producer(scale, "Mul");
    if (integers == nullptr || scales == nullptr ||
        !is_any(*integers, {"MatMulInteger", "ConvInteger"}))
      return {};
    const auto suits = [&](size_t operand, const std::string& name) {
      if (const Node* dynamic = index_.producer(integers->input(operand), "DynamicQuantizeLinear"))
        return dynamic->output(1) == name;
      const Tensor* table = builder_.graph().constant(name);
      const bool is_by_column = operand == 1 && integers->is("MatMulInteger");
      return table != nullptr && (table->count() == 1 || (is_by_column && table->rank() == 1));
    };
    for (const size_t a : {0, 1})
      if (suits(0, scales->input(a)) && suits(1, scales->input(1 - a)))
        return product(*integers, scales->input(a), scales->input(1 - a));
    return {};
  }

  /// A QLinearConv or QGemm. Its int32 bias has the product of both operands' scales.
  std::string layer(const std::string& op, int64_t out_axis, size_t bias, size_t result_scale) {
    std::vector<std::string> inputs{at(0), at(3, out_axis)};
    std::map<std::string, Attribute> attributes = node_.attributes;
    if (!node_.input(bias).empty()) {
      const std::vector<float> input_scale = to_floats(operands.constant(node_.input(1)));
      std::vector<float> scales = to_floats(operands.constant(node_.input(4)));
      if (input_scale.size() != 1) fail("its input has several scales");
      for (float& scale : scales) scale *= input_scale[0] * node_.get("alpha", 1.0F);
      const LinearGrid grid{float_tensor(DType::Float32, {std::ssize(scales)}, scales), {}, -1};
      inputs.push_back(builder_.constant(node_.input(bias) + "/decoded",
                                         dequantized(operands.constant(node_.input(bias)), grid)));
    }
    const std::string result = builder_.add(op, inputs, std::move(attributes));
    return node_.input(result_scale).empty() ? result : rounded(result, result_scale);
  }

  std::string vendor_op() {
    const std::string& op = node_.op;
    if (op == "QuantizeLinear") return as_standard_op();
    if (op == "MatMulNBits") return mat_mul_n_bits();
    if (op == "GatherBlockQuantized") return gather_blocks();
    if (op == "DynamicQuantizeLSTM") return lstm();
    if (op == "QGemm") return layer("Gemm", node_.integer("transB", 0) != 0 ? 0 : 1, 6, 7);
    if (op == "DynamicQuantizeMatMul")
      return plus_bias(builder_.add("MatMul", {node_.input(0), at(1, -1)}), 4);
    if (op == "MatMulIntegerToFloat") {
      const Node integers{"MatMulInteger",
                          {node_.input(0), node_.input(1), node_.input(4), node_.input(5)}};
      return plus_bias(product(integers, node_.input(2), node_.input(3)), 6);
    }
    constexpr std::string_view kPrefix = "QLinear";
    return op.starts_with(kPrefix) ? between_roundings(op.substr(kPrefix.size())) : "";
  }

  std::string between_roundings(const std::string& op) {
    std::map<std::string, Attribute> attributes = node_.attributes;
    attributes.erase("channels_last");
    attributes.erase("opset");
    if (node_.integer("channels_last", 0) != 0) fail("its channels come last");
    if (op == "Add" || op == "Mul") return rounded(builder_.add(op, {at(0), at(3)}), 6);
    if (op == "Where") return rounded(builder_.add(op, {node_.input(0), at(1), at(4)}), 7);
    if (op == "Concat") {
      std::vector<std::string> inputs;
      for (size_t first = 2; first < node_.inputs.size(); first += 3) inputs.push_back(at(first));
      return rounded(builder_.add(op, inputs, attributes), 0);
    }
    if (op == "Softmax") {
      attributes.try_emplace("axis", int64_t{-1});
      if ((node_.integer("opset", 13) < 13) != (builder_.graph().opset() < 13))
        fail("it is of another opset than its graph");
    }
    const std::set<std::string> unary{"AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid",
                                      "Softmax"};
    return unary.contains(op) ? rounded(builder_.add(op, {at(0)}, attributes), 3) : "";
  }

  /// Of blocks whose zero points, unless they are floats, are packed as the codes are.
  Tensor decode_packed(const Tensor& bytes, const Tensor& scales, int64_t block_size) const {
    const int64_t bits = node_.integer("bits", 4);
    const Tensor codes = unpacked(bytes, bits);
    const auto middle = static_cast<float>(1 << (bits - 1));
    Tensor zeros = operands.optional_constant(node_.input(3))
                       .value_or(float_tensor(DType::Float32, {}, {middle}));
    if (scales.rank() != codes.rank() || scales.count() == 0) fail("its scales do not suit it");
    if (!is_float(zeros.dtype())) {
      Shape shape = scales.shape();
      shape.back() = divide_up(shape.back() * bits, 8);
      zeros = cropped(cast(unpacked(zeros.reshaped(shape), bits), DType::Float32),
                      scales.rank() - 1, scales.shape().back());
    }
    return dequantized(codes, {scales, zeros, -1, block_size});
  }

  std::string add_packed_weight(size_t codes, int bits, Tensor values) {
    if (builder_.graph().constant(node_.input(codes)) == nullptr) fail("its codes are computed");
    return operands.add_weight({node_.input(codes), node_.input(2), node_.input(3)}, node_.op, bits,
                               std::move(values));
  }

  std::string mat_mul_n_bits() {
    const int64_t rows = node_.integer("N", 0);
    if (rows <= 0 || !node_.input(4).empty()) fail("its blocks are not runs of inputs");
    const auto by_row = [&](size_t input) {
      const Tensor tensor = operands.constant(node_.input(input));
      return tensor.reshaped({rows, tensor.count() / rows});
    };
    const Tensor padded = decode_packed(by_row(1), by_row(2), node_.integer("block_size", 0));
    const std::string weight =
        add_packed_weight(1, static_cast<int>(node_.integer("bits", 4)),
                          permuted(cropped(padded, 1, node_.integer("K", 0)), {1, 0}));
    return plus_bias(builder_.add("MatMul", {node_.input(0), weight}), 5);
  }

  std::string gather_blocks() {
    const Tensor codes = operands.constant(node_.input(0));
    const Tensor scales = operands.constant(node_.input(2));
    const int64_t block_size = node_.integer("block_size", 128);
    const bool is_packed = codes.dtype() == DType::UInt8;
    const Tensor values =
        is_packed ? decode_packed(codes, scales, block_size)
                  : dequantized(codes, {scales, operands.optional_constant(node_.input(3)),
                                        node_.integer("quantize_axis", 1), block_size});
    const auto bits = is_packed ? node_.integer("bits", 4) : bits_of(codes.dtype());
    return builder_.add("Gather",
                        {add_packed_weight(0, static_cast<int>(bits), values), node_.input(1)},
                        {{"axis", node_.integer("gather_axis", 0)}});
  }

  /// Its weights are [directions, inputs, gates], and their tables [directions] or
  /// [directions, gates].
  std::string lstm() {
    constexpr size_t kFloatInputs = 8;
    std::vector<std::string> inputs = node_.inputs;
    inputs.resize(kFloatInputs);
    for (const size_t input : {1, 2}) {
      const size_t scale = kFloatInputs + 2 * (input - 1);
      const QuantizedOperand operand{inputs[input], node_.input(scale), node_.input(scale + 1)};
      const Tensor* codes = builder_.graph().constant(operand.codes);
      if (codes == nullptr || codes->rank() != 3 || codes->count() == 0)
        fail("its weights are computed");
      const auto table = [&](const std::string& name) {
        const Tensor given = operands.constant(name);
        return given.reshaped({codes->shape()[0], 1, given.count() / codes->shape()[0]});
      };
      const Tensor values = dequantized(*codes, {table(operand.scale), table(operand.zero)});
      inputs[input] = operands.add_weight(operand, node_.op, 8, permuted(values, {0, 2, 1}));
    }
    while (inputs.back().empty()) inputs.pop_back();
    builder_.nodes.push_back({"LSTM", inputs, node_.outputs, node_.attributes, node_.name});
    return inputs[1];  // the node has named its outputs itself
  }

  const Node& node_;
  const GraphIndex& index_;
  GraphBuilder& builder_;
};

class Dequantizer {
 public:
  Dequantizer(Graph& graph, const std::set<std::string>* only) : graph_(graph), only_(only) {}

  QuantizedWeights run() {
    const bool replaced = replace(&FloatForm::write);
    if (replace(&FloatForm::write_integer_product) || replaced) name_weights();
    return std::move(weights_);
  }

 private:
  bool replace(std::string (FloatForm::*write)()) {
    const GraphIndex index(graph_);
    std::unordered_map<std::string, std::string> same;
    const bool changed = rewrite_nodes(graph_, [&](const Node& node, GraphBuilder& builder) {
      FloatForm form(node, index, builder);
      std::string value;
      try {
        value = (form.*write)();
      } catch (const Error&) {  // the node stays, and a format that lacks it says so
      }
      const auto& uses = form.operands.uses;
      const auto is_wanted = [&](const auto& use) { return only_->contains(use.codes); };
      if (value.empty() || (only_ != nullptr && std::ranges::none_of(uses, is_wanted))) {
        for (const auto& use : uses) graph_.constants.erase(use.weight.decoded_name);
        return false;
      }
      for (const auto& [codes, way, weight] : uses) {
        const auto [first, is_new] = forms_.try_emplace({codes, way}, weight.decoded_name);
        if (!is_new) same[weight.decoded_name] = first->second;
        weights_.try_emplace(codes, weight);
      }
      if (builder.nodes.empty() && !index.is_output(node.output())) {
        same[node.output()] = value;
      } else if (builder.nodes.empty() || builder.nodes.back().output() == value) {
        if (builder.nodes.empty()) builder.add("Identity", {value});
        builder.name_last_output(node.output());
        builder.nodes.back().name = node.name;
      }
      return true;
    });
    replace_uses(graph_, same);
    if (changed) remove_dead_code(graph_);
    return changed;
  }

  void name_weights() {
    std::erase_if(weights_, [&](const auto& entry) {
      return !graph_.constants.contains(entry.second.decoded_name);
    });
    std::map<std::string, int> form_counts;
    for (const auto& [form, decoded_name] : forms_) ++form_counts[form.first];
    std::unordered_map<std::string, std::string> names;
    for (auto& [codes, weight] : weights_) {
      const Tensor values = graph_.constants.at(weight.decoded_name);
      if (values.rank() < 2 || form_counts[codes] > 1 ||
          !graph_.constants.emplace(codes, values).second)
        continue;
      graph_.constants.erase(weight.decoded_name);
      names[std::exchange(weight.decoded_name, codes)] = codes;
    }
    replace_uses(graph_, names);
  }

  Graph& graph_;
  const std::set<std::string>* only_;
  QuantizedWeights weights_;
  /// The float constant for each way in which some codes are read.
  std::map<std::pair<std::string, std::string>, std::string> forms_;
};

}  // namespace

bool has_quantized_ops(const Graph& graph) {
  return any_node(graph, [&](const Node& node) { return is_quantized_op(node, graph); });
}

QuantizedWeights dequantize(Graph& graph, const std::set<std::string>* only) {
  if (!has_quantized_ops(graph)) return {};
  return Dequantizer(graph, only).run();
}

bool decodes_codes(const Node& node, const Graph& graph, const GraphIndex& index) {
  const auto scales = [&](const Node* user) {
    return user->is("Mul") &&
           (graph.constant(user->input(0)) != nullptr || graph.constant(user->input(1)) != nullptr);
  };
  const auto shifts_or_scales = [&](const Node* user) {
    return user->is("Sub") ? std::ranges::any_of(index.users(user->output()), scales)
                           : scales(user);
  };
  return is_dequantize(node) || (casts_codes(node, graph) &&
                                 std::ranges::any_of(index.users(node.output()), shifts_or_scales));
}

std::map<std::string, int64_t> store_fake_quantized_codes(Graph& graph) {
  if (!any_node(graph, is_quantize)) return {};
  const GraphIndex index(graph);
  std::map<std::string, int64_t> float_bytes;
  std::unordered_map<std::string, std::string> names;
  const bool changed = rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    const std::optional<Tensor> values =
        is_quantize(node) ? constant_behind(node.input(0), graph, index) : std::nullopt;
    if (!values || values->rank() < 2 || node.output().empty() || index.is_output(node.output()) ||
        node.integer("saturate", 1) == 0 || node.integer("precision", 0) != 0)
      return false;
    try {
      const OperandDecoder operands(index, builder);
      const LinearGrid grid{operands.constant(node.input(1)),
                            operands.optional_constant(node.input(2)), node.integer("axis", 1),
                            node.integer("block_size", 0)};
      const DType code_type =
          grid.zero ? grid.zero->dtype()
                    : onnx_type(node.integer("output_dtype", 0)).value_or(DType::UInt8);
      const bool takes_name =
          graph.constant(node.input(0)) != nullptr && index.has_one_use(node.input(0));
      const std::string& name = takes_name ? node.input(0) : node.output();
      Tensor codes = quantized(*values, grid, code_type);
      // Some exporters narrow the codes further, by a Clip.
      const Node* clip = index.has_one_use(node.output()) ? index.users(node.output())[0] : nullptr;
      if (clip != nullptr && clip->is("Clip") && !index.is_output(clip->output())) {
        codes =
            clipped(codes, operands.constant(clip->input(1)), operands.constant(clip->input(2)));
        names[clip->output()] = name;
      }
      graph.constants.insert_or_assign(name, std::move(codes));
      graph.types.erase(name);
      if (takes_name) names[node.output()] = name;
      float_bytes[name] = values->size_bytes();
      return true;
    } catch (const Error&) {
      return false;  // the runtime rounds it
    }
  });
  replace_uses(graph, names);
  if (changed) remove_dead_code(graph);
  return float_bytes;
}

}  // namespace snugfit
