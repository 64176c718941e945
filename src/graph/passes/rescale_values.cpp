#include "graph/passes/rescale_values.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <ranges>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/cast.h"
#include "base/floats.h"
#include "codec/blockwise.h"
#include "graph/editing.h"
#include "graph/multiply_adds.h"
#include "graph/op_kinds.h"
#include "graph/passes/float32_islands.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// A quarter of fp16's range, which leaves room for inputs that were not tried.
constexpr float kLarge = 16384;
/// Most entries of a value with this peak are subnormal in fp16.
constexpr float kSmall = 0x1p-12F;
/// The same holds for few entries of a weight with this peak.
constexpr float kLeastPeakOfWeight = 0x1p-8F;
/// A factor of a Mul must itself be a normal fp16 number.
constexpr int kMostShift = 14;

/// How an op's result follows a factor on its inputs.
enum class Kind : uint8_t {
  Linear,   ///< The result has the factor that all its float operands have.
  Product,  ///< It has the product of the first two operands' factors, and so must a bias.
  Norm,     ///< It ignores the first operand's factor, and has that of the scale and the bias.
  Other,
};

/// The shift that takes a peak to just below `target`.
int shift_to(float target, float peak) { return std::ilogb(target) - std::ilogb(peak) - 1; }

/// Each factor is 2 to the power of a "shift".
class Rescaler {
 public:
  Rescaler(Graph& graph, const Peaks& peaks, const Float32Reasons& in_float32)
      : graph_(graph), index_(graph), builder_(graph), peaks_(peaks), in_float32_(in_float32) {}

  int64_t run(Rescaling which) {
    choose_shifts(which);
    const auto count = std::ssize(shifts_);
    if (count == 0) return 0;
    for (const Node& node : std::views::reverse(graph_.main.nodes)) pass_shifts_back(node);
    for (const std::string& input : graph_.main.inputs) define(input, input, 0);
    for (const Node& node : graph_.main.nodes) rewrite(node);
    graph_.main.nodes = std::move(builder_.nodes);
    remove_dead_code(graph_);
    check_graph(graph_);
    return count;
  }

 private:
  /// The shifts that a node's operands must have, and the one that its results then have.
  struct Form {
    std::vector<int> operands;
    int result = 0;
  };

  bool is_float32(const std::string& name) const {
    return graph_.type_of(name).dtype == DType::Float32;
  }

  int shift_of(const std::string& name) const {
    const auto found = shifts_.find(name);
    return found != shifts_.end() ? found->second : 0;
  }

  float peak(const std::string& name) {
    const Tensor* constant = graph_.constant(name);
    if (!peaks_.contains(name) && constant != nullptr) peaks_[name] = peak_of(to_floats(*constant));
    return peaks_[name];
  }

  Kind kind_of(const Node& node) const {
    if (in_float32_.contains(node.output()) || !is_float32(node.output())) return Kind::Other;
    if (is_any(node, {"MatMul", "Gemm", "Conv", "ConvTranspose", "Mul", "Div"}))
      return Kind::Product;
    if (node.outputs.size() == 1 && is_any(node, {"LayerNormalization", "RMSNormalization",
                                                  "InstanceNormalization", "GroupNormalization"}))
      return Kind::Norm;
    const bool is_linear =
        (only_moves_values(node) && !node.is("ConstantOfShape")) ||
        is_any(node, {"Abs", "Add", "AveragePool", "GlobalAveragePool", "GlobalMaxPool",
                      "LeakyRelu", "Max", "MaxPool", "Mean", "Min", "Neg", "ReduceMax",
                      "ReduceMean", "ReduceMin", "ReduceSum", "Relu", "Sub", "Sum"});
    // Before opset 11, Pad's value is an attribute.
    return is_linear && !node.attributes.contains("value") ? Kind::Linear : Kind::Other;
  }

  /// The values that linear ops tie to this one, among `candidates`, which loses them.
  std::vector<std::string> take_group(const std::string& first,
                                      std::unordered_set<std::string>& candidates) const {
    std::vector<std::string> group{first};
    for (size_t i = 0; i < group.size(); ++i) {
      for (const Node* node : ops_at(group[i])) {
        if (kind_of(*node) != Kind::Linear) continue;
        for (const auto* names : {&node->inputs, &node->outputs})
          for (const std::string& name : *names)
            if (candidates.erase(name) > 0) group.push_back(name);
      }
    }
    return group;
  }

  std::vector<const Node*> ops_at(const std::string& value) const {
    std::vector<const Node*> ops = index_.users(value);
    if (const Node* producer = index_.producer(value)) ops.push_back(producer);
    return ops;
  }

  void choose_shifts(Rescaling which) {
    const bool shrinks = which == Rescaling::LargeValues;
    // Their peaks leave out the masks that they may hold.
    const std::unordered_set<std::string> scores = softmax_operands(graph_, index_);
    std::vector<std::string> values;
    for (const auto& [name, largest] : peaks_)
      if (is_float32(name) &&
          (shrinks ? largest > kLarge : largest > 0 && largest < kSmall && !scores.contains(name)))
        values.push_back(name);
    std::unordered_set<std::string> candidates(values.begin(), values.end());
    for (const std::string& value : values) {
      if (candidates.erase(value) == 0) continue;
      const std::vector<std::string> group = take_group(value, candidates);
      float largest = 0;
      bool touches_product = false;
      for (const std::string& name : group) {
        largest = std::max(largest, peak(name));
        for (const Node* node : ops_at(name))
          touches_product |= has_multiply_adds(*node) && kind_of(*node) == Kind::Product;
      }
      if (!touches_product) continue;
      for (const std::string& name : group)
        shifts_[name] = shift_to(shrinks ? kLarge / 2 : 1, largest);
    }
  }

  /// The largest shift that the value can have.
  int headroom(const std::string& name) {
    if (shift_of(name) < 0) return shift_of(name);
    const float largest = peak(name);
    if (largest == 0) return INT32_MAX;
    return std::isfinite(largest) ? std::max(0, shift_to(kLarge, largest)) : 0;
  }

  /// As much of the shift as the constant can take without leaving fp16's range. A weight that
  /// other ops read takes none, since it would be stored twice.
  int absorbed_by(const std::string& name, int shift) {
    const Tensor* constant = graph_.constant(name);
    if (shift == 0 || constant == nullptr || (!index_.has_one_use(name) && constant->rank() > 1) ||
        !std::isnormal(peak(name)))
      return 0;
    if (shift > 0) return std::min(shift, headroom(name));
    return std::clamp(shift_to(2 * kLeastPeakOfWeight, peak(name)), shift, 0);
  }

  /// Which of a product's operands is better given a factor: a constant, or else one that is made
  /// by a layer, or else the larger.
  size_t operand_to_scale(const Node& node) {
    const auto merit = [&](const std::string& name) {
      const Node* producer = index_.producer(name);
      const bool passes_on =
          producer != nullptr && kind_of(*producer) != Kind::Other && index_.has_one_use(name);
      const bool is_constant = graph_.constant(name) != nullptr;
      return std::tuple(is_constant, passes_on && has_multiply_adds(*producer), passes_on,
                        is_constant ? 0.0F : peak(name));
    };
    return merit(node.input(1)) > merit(node.input(0)) ? 1 : 0;
  }

  Form product_form(const Node& node) {
    Form form{{shift_of(node.input(0)), shift_of(node.input(1))}};
    const int sign = node.is("Div") ? -1 : 1;
    const auto natural = [&] { return form.operands[0] + sign * form.operands[1]; };
    const int wanted = shift_of(node.output());
    size_t operand = operand_to_scale(node);
    if (graph_.constant(node.input(operand)) != nullptr) {
      const int direction = operand == 1 ? sign : 1;
      form.operands[operand] = absorbed_by(node.input(operand), direction * (wanted - natural()));
      operand = 1 - operand;
    }
    // The rest of the factor is applied on the side of the op where both ends stay within range.
    const bool must_precede = wanted < 0 ? natural() > wanted : wanted > 0 && natural() < wanted;
    if (must_precede || (wanted == 0 && natural() > headroom(node.output()))) {
      if (node.is("Div")) operand = 0;
      form.operands[operand] =
          std::min(form.operands[operand] + wanted - natural(), headroom(node.input(operand)));
    }
    form.result = natural();
    form.operands.resize(node.inputs.size(), form.result);
    return form;
  }

  Form form_of(const Node& node) {
    const auto is_shifted = [&](const std::string& name) { return shift_of(name) != 0; };
    const bool is_touched = std::ranges::any_of(node.inputs, is_shifted) ||
                            std::ranges::any_of(node.outputs, is_shifted);
    const Kind kind = is_touched ? kind_of(node) : Kind::Other;
    if (kind == Kind::Product) return product_form(node);
    Form form;
    if (kind != Kind::Other) form.result = shift_of(node.output());
    if (kind == Kind::Linear)
      for (const std::string& input : node.inputs)
        if (is_float32(input) && (form.result > 0 || shift_of(input) < 0))
          form.result = std::min(form.result, headroom(input));
    for (const std::string& input : node.inputs)
      form.operands.push_back(is_float32(input) ? form.result : 0);
    if (kind == Kind::Norm || is_any(node, {"Shape", "Size"}))
      form.operands.at(0) = shift_of(node.input(0));
    return form;
  }

  /// An operand that only this node reads is made with its factor, which saves a Mul.
  void pass_shifts_back(const Node& node) {
    const Form form = forms_[&node] = form_of(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& input = node.inputs[i];
      const Node* producer = index_.producer(input);
      if (form.operands[i] != 0 && shift_of(input) == 0 && producer != nullptr &&
          kind_of(*producer) != Kind::Other && index_.has_one_use(input))
        shifts_[input] = form.operands[i];
    }
  }

  std::string scaled_name(const std::string& value) {
    std::string name = builder_.fresh(value + "/scaled");
    graph_.types[name] = graph_.type_of(value);
    return name;
  }

  /// Adds the Muls that shift `from`, and gives their result the name `to`.
  void multiply(std::string from, int shift, const std::string& to) {
    builder_.prefix = to;
    while (shift != 0) {
      const int step = std::clamp(shift, -kMostShift, kMostShift);
      shift -= step;
      const std::string result = shift == 0 ? to : scaled_name(to);
      const std::string factor = builder_.scalar(DType::Float32, std::ldexp(1.0F, step));
      builder_.nodes.push_back({"Mul", {std::exchange(from, result), factor}, {result}});
    }
  }

  /// The name that holds the value with this shift.
  std::string with_shift(const std::string& value, int shift) {
    if (shift == 0) return value;
    if (const auto found = names_.find({value, shift}); found != names_.end()) return found->second;
    std::string& name = names_[{value, shift}];
    if (const Tensor* constant = graph_.constant(value)) {
      const Tensor factor =
          float_tensor(DType::Float32, Shape(constant->rank(), 1), {std::ldexp(1.0F, shift)});
      Tensor scaled = shift_and_scale(*constant, factor, {}, DType::Float32);
      if (!index_.has_one_use(value))
        return name = builder_.constant(value + "/scaled", std::move(scaled));
      graph_.constants.at(value) = std::move(scaled);
      return name = value;
    }
    const auto& [made, own_shift] = made_as_.at(value);
    name = scaled_name(value);
    multiply(made, shift - own_shift, name);
    return name;
  }

  /// Notes that `made` holds the value with this shift. The value keeps its own name too, for
  /// outputs and bodies; where nothing reads that, it is dead code.
  void define(const std::string& value, const std::string& made, int shift) {
    made_as_[value] = {made, shift};
    names_[{value, shift}] = made;
    multiply(made, -shift, value);
  }

  void rewrite(const Node& original) {
    const Form& form = forms_.at(&original);
    Node node = original;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      if (!node.inputs[i].empty()) node.inputs[i] = with_shift(node.inputs[i], form.operands[i]);
    if (kind_of(original) == Kind::Norm && form.operands[0] != 0)
      node.attributes["epsilon"] = std::ldexp(node.get("epsilon", 1e-5F), 2 * form.operands[0]);
    for (std::string& output : node.outputs)
      if (form.result != 0 && is_float32(output)) output = scaled_name(output);
    builder_.nodes.push_back(node);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      define(original.outputs[i], node.outputs[i],
             is_float32(original.outputs[i]) ? form.result : 0);
  }

  Graph& graph_;
  const GraphIndex index_;
  GraphBuilder builder_;
  Peaks peaks_;
  const Float32Reasons& in_float32_;
  std::unordered_map<std::string, int> shifts_;
  std::unordered_map<const Node*, Form> forms_;
  std::unordered_map<std::string, std::pair<std::string, int>> made_as_;
  std::map<std::pair<std::string, int>, std::string> names_;
};

}  // namespace

int64_t rescale_values(Graph& graph, const Peaks& peaks, Rescaling which,
                       const Float32Reasons& in_float32) {
  return Rescaler(graph, peaks, in_float32).run(which);
}

}  // namespace snugfit
