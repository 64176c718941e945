#include "graph/passes/float32_islands.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/cast.h"
#include "base/floats.h"
#include "base/parallel.h"
#include "base/text.h"
#include "graph/editing.h"
#include "graph/multiply_adds.h"
#include "graph/op_kinds.h"
#include "graph/passes/sensitive_values.h"
#include "graph/upstream.h"

namespace snugfit {
namespace {

using Names = std::unordered_set<std::string>;

constexpr float kLargestHalf = 65504;
/// Below this, fp16 keeps fewer than eight bits of a number.
constexpr float kFewDigits = 0x1p-17F;
/// Two masks and a score still add up to a finite number.
constexpr float kMasked = -30000;

/// Nothing unless it holds only zeros and large negative numbers, some of them finite.
std::optional<Tensor> clamped_mask(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float32 || tensor.count() == 0) return std::nullopt;
  if (const float first = FloatReader(tensor).at(0); first != 0 && !(first < kMasked))
    return std::nullopt;
  std::vector<float> values = to_floats(tensor);
  bool changed = false;
  for (float& value : values) {
    if (value != 0 && !(value < kMasked)) return std::nullopt;
    if (value == 0 || std::isinf(value)) continue;  // fp16 has the same infinity
    value = kMasked;
    changed = true;
  }
  return changed ? std::optional(float_tensor(DType::Float32, tensor.shape(), std::move(values)))
                 : std::nullopt;
}

/// It overflows, or it is a number such as an epsilon that would lose most of its digits.
bool exceeds_float16(const Tensor& tensor) {
  if (tensor.dtype() != DType::Float32) return false;
  const FloatReader reader(unwidened(tensor));
  const auto overflows = [](float x) { return std::isfinite(x) && std::abs(x) > kLargestHalf; };
  std::atomic<bool> found = false;
  parallel_ranges(tensor.count(), kElementsPerTask, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch;
    for (int64_t at = begin; at < end; at += kFloatsPerRun) {
      const auto values = reader.read(at, std::min(kFloatsPerRun, end - at), scratch);
      if (!(peak_of(values) <= kLargestHalf) && std::ranges::any_of(values, overflows))
        found = true;
    }
  });
  return found || (tensor.count() == 1 && reader.at(0) != 0 && std::abs(reader.at(0)) < kFewDigits);
}

/// Whether fp16 would flush a factor or a divisor that has a value for each channel.
bool underflows_float16(const std::string& name, const Tensor& tensor, const Node& user) {
  if (tensor.dtype() != DType::Float32 || tensor.count() < 2 || !is_any(user, {"Mul", "Div"}))
    return false;
  const std::vector<float> values = to_floats(tensor);
  const auto is_tiny = [](float x) { return x != 0 && std::abs(x) < kFewDigits; };
  if (user.is("Div") && user.input(1) == name) return std::ranges::any_of(values, is_tiny);
  return is_tiny(peak_of(values));
}

bool has_float16_form(const Node& node) {
  return only_moves_values(node) || is_elementwise(node) || has_multiply_adds(node) ||
         (is_reduction(node) && !is_any(node, {"ReduceSumSquare", "ReduceL2", "ReduceProd"})) ||
         is_any(node, {"ArgMax",
                       "ArgMin",
                       "AveragePool",
                       "BatchNormalization",
                       "GlobalAveragePool",
                       "GlobalMaxPool",
                       "GroupNormalization",
                       "InstanceNormalization",
                       "LayerNormalization",
                       "LogSoftmax",
                       "MaxPool",
                       "RMSNormalization",
                       "Resize",
                       "RotaryEmbedding",
                       "ScatterElements",
                       "ScatterND",
                       "Shape",
                       "Size",
                       "Softmax",
                       "TopK"});
}

/// A mask that the caller gives becomes minus infinity in fp16, and a row of those gives NaN.
void clamp_mask_inputs(Graph& graph, const Names& operands) {
  std::vector<std::string> addends;
  for_each_node(graph.main, [&](const Node& node) {
    if (node.is("Add") && operands.contains(node.output()))
      addends.insert(addends.end(), node.inputs.begin(), node.inputs.end());
    if (node.is("Attention")) addends.push_back(node.input(3));
  });
  const Names added = upstream_of(addends, GraphIndex(graph), [](const Node& node) {
    return only_moves_values(node) || node.is("Cast");
  });
  GraphBuilder builder(graph);
  std::unordered_map<std::string, std::string> clamped;
  for (const std::string& input : graph.main.inputs) {
    if (!added.contains(input) || graph.type_of(input).dtype != DType::Float32) continue;
    clamped[input] = builder.add("Max", {input, builder.scalar(DType::Float32, kMasked)});
    graph.types[clamped[input]] = graph.type_of(input);
  }
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes)
      for (size_t i = 0; i < node.inputs.size(); ++i)
        if (const auto found = clamped.find(node.inputs[i]);
            found != clamped.end() &&
            (node.is("Attention") ? i == 3
                                  : added.contains(node.output()) ||
                                        (node.is("Add") && operands.contains(node.output()))))
          node.inputs[i] = found->second;
  });
  graph.main.nodes.insert(graph.main.nodes.begin(), builder.nodes.begin(), builder.nodes.end());
}

class Analysis {
 public:
  explicit Analysis(const Graph& graph)
      : graph_(graph),
        index_(graph),
        softmax_operands_(softmax_operands(graph, index_)),
        sensitive_(sensitive_values(graph, index_)) {
    find_wide_constants();
    if (const auto glob = graph.metadata.find(kKeepFloat32); glob != graph.metadata.end())
      for_each_node(graph.main, [&](const Node& node) {
        if (matches_glob(glob->second, node.output())) requested_.insert(node.output());
      });
    std::vector<std::string> seeds;
    for_each_node(graph.main, [&](const Node& node) {
      if (node.is("Cast") && is_integer(dtype(node.output()))) seeds.push_back(node.input(0));
      if (node.is("Resize")) seeds.push_back(node.input(2));
      if (node.is("Range")) seeds.insert(seeds.end(), node.inputs.begin(), node.inputs.end());
    });
    becomes_integer_ = upstream_of(seeds, index_, [&](const Node& node) {
      return is_float(dtype(node.output())) &&
             (only_moves_values(node) || is_elementwise(node) || is_reduction(node));
    });
  }

  Float32Islands run() {
    Float32Islands islands;
    for_each_node(graph_.main, [&](const Node& node) {
      const std::optional<Float32Reason> reason = reason_for(node);
      if (!reason)
        islands.safe_in_float16.insert(node.output());
      else if (computes_in_float32(graph_, node))
        islands.reasons[node.output()] = *reason;
    });
    return islands;
  }

 private:
  DType dtype(const std::string& name) const {
    return graph_.type_of(name).dtype.value_or(DType::String);
  }

  void find_wide_constants() {
    std::vector<const std::pair<const std::string, Tensor>*> constants;
    std::vector<int64_t> sizes;
    for (const auto& entry : graph_.constants) {
      constants.push_back(&entry);
      sizes.push_back(entry.second.count());
    }
    std::vector<uint8_t> exceeds(constants.size());
    for_each_tensor(sizes, [&](size_t i) {
      const std::string& name = constants[i]->first;
      const Tensor& tensor = constants[i]->second;
      const auto flushes = [&](const Node* user) {
        return underflows_float16(name, tensor, *user);
      };
      exceeds[i] =
          exceeds_float16(tensor) || std::ranges::any_of(index_.users(name), flushes) ? 1 : 0;
    });
    for (size_t i = 0; i < constants.size(); ++i)
      if (exceeds[i] != 0) wide_constants_.insert(constants[i]->first);
  }

  bool is_summed_square(const Node& node) const {
    const bool square = (node.is("Pow") && graph_.scalar(node.input(1)) == 2.0F) ||
                        (node.is("Mul") && node.input(0) == node.input(1));
    return square && std::ranges::any_of(index_.users(node.output()),
                                         [](const Node* user) { return is_reduction(*user); });
  }

  std::optional<Float32Reason> starts_island(const Node& node) const {
    if (requested_.contains(node.output())) return Float32Reason::Requested;
    if ((node.is("Cast") && is_integer(dtype(node.input(0)))) ||
        is_any(node, {"Range", "DynamicQuantizeLinear"}))
      return Float32Reason::IntegerArithmetic;
    if (is_any(node, {"CumSum", "ReduceSumSquare"}) || is_summed_square(node))
      return Float32Reason::LongSum;
    const Tensor* fill = node.is("ConstantOfShape") ? node.find<Tensor>("value") : nullptr;
    if (fill != nullptr && exceeds_float16(*fill)) return Float32Reason::WideConstant;
    return std::nullopt;
  }

  // A wide value may be beyond fp16's range or precision. It stays wide through ops that mix in
  // only constants, and the op that brings it back among ordinary values is the last in fp32.
  std::optional<Float32Reason> reason_from_wide_values(const Node& node) {
    std::optional<Float32Reason> inherited;
    bool reads_wide_constant = false;
    bool reads_ordinary = false;
    for (const std::string& input : node.inputs) {
      if (const auto found = wide_.find(input); found != wide_.end())
        inherited = found->second;
      else if (wide_constants_.contains(input))
        reads_wide_constant = true;
      else if (is_float(dtype(input)) && graph_.constant(input) == nullptr)
        reads_ordinary = true;
    }
    if (reads_wide_constant && !inherited) inherited = Float32Reason::WideConstant;
    const bool scales_up = reads_wide_constant && is_any(node, {"Mul", "Div"});
    const bool carries_on =
        !reads_ordinary && !has_multiply_adds(node) &&
        !is_any(node, {"Sin", "Cos", "Sigmoid", "Tanh", "Softmax", "LayerNormalization"});
    std::optional<Float32Reason> spreads = starts_island(node);
    if (!spreads && (scales_up || carries_on)) spreads = inherited;
    if (spreads) {
      for (const std::string& output : node.outputs)
        if (is_float(dtype(output))) wide_[output] = *spreads;
      return spreads;
    }
    if (!inherited || reads_wide_constant) return inherited;
    // A clamped mask fits, and a layer's weights should not stay in fp32 for its input's sake.
    const bool adds_mask =
        node.is("Add") && softmax_operands_.contains(node.output()) && !overflows_upstream(node);
    const bool reads_requested = std::ranges::any_of(
        node.inputs, [&](const std::string& name) { return requested_.contains(name); });
    return !reads_requested && (adds_mask || has_multiply_adds(node)) ? std::nullopt : inherited;
  }

  /// None if the op can compute in fp16.
  std::optional<Float32Reason> reason_for(const Node& node) {
    const std::optional<Float32Reason> wide = reason_from_wide_values(node);
    if (const auto found = sensitive_.find(node.output());
        found != sensitive_.end() && wide != Float32Reason::Requested)
      return found->second;
    if (wide) return wide;
    if (becomes_integer_.contains(node.output())) return Float32Reason::IntegerArithmetic;
    const auto is_typed = [&](const std::string& name) {
      return name.empty() || is_numeric(dtype(name));
    };
    if (!has_float16_form(node) || node.output().empty() ||
        !std::ranges::all_of(node.inputs, is_typed) || !std::ranges::all_of(node.outputs, is_typed))
      return Float32Reason::NoFloat16Form;
    return std::nullopt;
  }

  /// Whether a wide operand stems from a request or a huge constant, and not from an integer mask.
  bool overflows_upstream(const Node& node) const {
    const Names sources = upstream_of(node.inputs, index_, [&](const Node& producer) {
      return wide_.contains(producer.output());
    });
    return std::ranges::any_of(sources, [&](const std::string& name) {
      return requested_.contains(name) || wide_constants_.contains(name);
    });
  }

  const Graph& graph_;
  const GraphIndex index_;
  const Names softmax_operands_;
  const Float32Reasons sensitive_;
  Names requested_;
  Names becomes_integer_;
  Names wide_constants_;
  Float32Reasons wide_;
};

}  // namespace

Names softmax_operands(const Graph& graph, const GraphIndex& index) {
  std::vector<std::string> seeds;
  for_each_node(graph.main, [&](const Node& node) {
    if (is_any(node, {"Softmax", "LogSoftmax"})) seeds.push_back(node.input(0));
    if (node.is("Attention")) seeds.push_back(node.input(3));
  });
  return upstream_of(seeds, index, [](const Node& node) {
    return only_moves_values(node) ||
           is_any(node, {"Add", "Sub", "Mul", "Cast", "Min", "Max", "ScatterND"});
  });
}

void clamp_masks(Graph& graph) {
  const Names operands = softmax_operands(graph, GraphIndex(graph));
  GraphBuilder builder(graph);
  std::unordered_map<std::string, std::string> clamped;
  for (const std::string& name : std::set(operands.begin(), operands.end()))
    if (const Tensor* tensor = graph.constant(name))
      if (std::optional<Tensor> mask = clamped_mask(*tensor))
        clamped[name] = builder.constant(name + "/clamped", std::move(*mask));
  for_each_body(graph.main, [&](Body& body) {
    for (Node& node : body.nodes) {
      // An exporter may find masked places again by comparing with the same constant.
      if (!operands.contains(node.output()) && !is_any(node, {"Equal", "Softmax", "Attention"}))
        continue;
      for (std::string& input : node.inputs)
        if (const auto found = clamped.find(input); found != clamped.end()) input = found->second;
      if (const Tensor* fill = node.is("ConstantOfShape") ? node.find<Tensor>("value") : nullptr)
        node.attributes["value"] = clamped_mask(*fill).value_or(*fill);
    }
  });
  clamp_mask_inputs(graph, operands);
}

bool computes_in_float32(const Graph& graph, const Node& node) {
  const auto is_float32 = [&](const std::string& name) {
    return graph.type_of(name).dtype == DType::Float32;
  };
  return !is_any(node, {"Cast", "Shape", "Size"}) && !has_bodies(node) &&
         (is_float32(node.input(0)) || std::ranges::any_of(node.outputs, is_float32));
}

void Float32Islands::add(const Float32Reasons& more) {
  for (const auto& [name, reason] : more)
    if (safe_in_float16.erase(name) > 0) reasons[name] = reason;
}

Float32Islands find_float32_islands(const Graph& graph) { return Analysis(graph).run(); }

}  // namespace snugfit
