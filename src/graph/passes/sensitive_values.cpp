#include "graph/passes/sensitive_values.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/floats.h"
#include "base/text.h"
#include "graph/op_kinds.h"
#include "graph/passes/scale_before_products.h"
#include "graph/upstream.h"

namespace snugfit {
namespace {

using Names = std::unordered_set<std::string>;

constexpr float kLeastNormalHalf = 0x1p-14F;
/// How many ops may lie between a floor and what it guards, or what feeds it.
constexpr int kReach = 8;

bool is_wave(const Node& node) { return is_any(node, {"Sin", "Cos", "Tan"}); }
bool is_product(const Node& node) { return is_any(node, {"MatMul", "Gemm", "Einsum"}); }

bool is_arithmetic(const Node& node) {
  return only_moves_values(node) || is_any(node, {"Abs", "Add", "Cast", "Clip", "Div", "Max", "Min",
                                                  "Mul", "Neg", "Resize", "Sub"});
}

bool is_square(const Graph& graph, const Node& node) {
  return (node.is("Mul") && node.input(0) == node.input(1)) || node.is("ReduceSumSquare") ||
         (node.is("Pow") && graph.scalar(node.input(1)) == 2.0F);
}

/// Finds the angles. Values that come from constants and sizes alone are "fixed", as frequencies
/// are.
class Angles {
 public:
  Angles(const Graph& graph, const GraphIndex& index) : graph_(graph), index_(index) {
    for (const std::string& input : graph.main.inputs)
      if (lowercase(input).find("mask") == std::string::npos &&
          graph.type_of(input).dtype != DType::Bool)
        positions_.insert(input);
    std::vector<std::string> angles;
    for_each_node(graph.main, [&](const Node& node) {
      if (is_wave(node)) angles.push_back(node.input(0));
    });
    moved_to_waves_ = upstream_of(angles, index, only_moves_values);
    for_each_node(graph.main, [&](const Node& node) { classify(node); });
  }

  void add_to(Names& sensitive) const {
    std::vector<std::string> waves;
    for_each_node(graph_.main, [&](const Node& node) {
      if (is_wave(node) && positions_.contains(node.input(0))) waves.push_back(node.output());
    });
    const auto is_angle = [&](const std::string& name) {
      return positions_.contains(name) || fixed_.contains(name);
    };
    sensitive.insert(waves.begin(), waves.end());
    for (std::string& wave : waves) wave = index_.producer(wave)->input(0);
    for (const std::string& name :
         upstream_of(waves, index_, [&](const Node& node) { return is_angle(node.output()); }))
      if (is_angle(name)) sensitive.insert(name);
  }

 private:
  /// A row of frequencies is fixed, and a layer's weight is not.
  bool is_fixed(const std::string& name) const {
    const Tensor* constant = graph_.constant(name);
    if (constant == nullptr) return name.empty() || fixed_.contains(name);
    const Shape& shape = constant->shape();
    return shape.empty() || std::ranges::max(shape) == constant->count();
  }

  /// A table of angles may be computed ahead, and then sliced or looked up by position.
  bool reads_angle_table(const Node& node) const {
    constexpr float kManyRadians = 32;
    const Tensor* table =
        is_any(node, {"Gather", "Slice"}) ? graph_.constant(node.input(0)) : nullptr;
    return table != nullptr && is_float(table->dtype()) &&
           moved_to_waves_.contains(node.output()) && peak_of(to_floats(*table)) > kManyRadians;
  }

  void classify(const Node& node) {
    const auto is_position = [&](const std::string& name) { return positions_.contains(name); };
    const auto is_known = [&](const std::string& name) {
      return is_position(name) || is_fixed(name);
    };
    // An embedding is looked up by integers, but holds no positions.
    const bool looks_up = node.is("Gather") && !is_position(node.input(0));
    const bool carries = is_product(node) ? std::ranges::all_of(node.inputs, is_known)
                                          : (is_arithmetic(node) || node.is("Mod")) && !looks_up;
    if (is_any(node, {"Range", "CumSum"}) || reads_angle_table(node) ||
        (carries && std::ranges::any_of(node.inputs, is_position)))
      positions_.insert(node.outputs.begin(), node.outputs.end());
    else if (is_any(node, {"Shape", "Size"}) ||
             std::ranges::all_of(node.inputs,
                                 [&](const std::string& name) { return is_fixed(name); }))
      fixed_.insert(node.outputs.begin(), node.outputs.end());
    positions_.erase("");
  }

  const Graph& graph_;
  const GraphIndex& index_;
  Names moved_to_waves_;
  Names positions_;
  Names fixed_;
};

/// Finds the values whose smallest entries matter.
class SmallValues {
 public:
  SmallValues(const Graph& graph, const GraphIndex& index, Names& sensitive)
      : graph_(graph), index_(index), sensitive_(sensitive) {}

  void add_for(const Node& node) {
    const bool guards = has_floor(node) && add_guarded(node.output(), kReach);
    if (!guards && !is_any(node, {"Log", "Sqrt"})) return;
    bool is_fed = false;
    for (const std::string& input : node.inputs) is_fed = add_sources(input, kReach) || is_fed;
    if (guards || is_fed) sensitive_.insert(node.output());
  }

 private:
  bool has_floor(const Node& node) const {
    const auto is_tiny = [](std::optional<float> value) {
      return value > 0.0F && value < kLeastNormalHalf;
    };
    if (node.is("Clip") && is_tiny(node.get("min", 0.0F))) return true;
    return is_any(node, {"Add", "Clip", "Max"}) &&
           std::ranges::any_of(
               node.inputs, [&](const std::string& name) { return is_tiny(graph_.scalar(name)); });
  }

  /// Marks the ops from a floor down to those that it guards, and says whether there are any. A
  /// root is small still, so a division by it belongs to them.
  bool add_guarded(const std::string& value, int reach) {
    if (reach == 0) return false;
    if (const auto known = guards_.find(value); known != guards_.end()) return known->second;
    bool found = false;
    for (const Node* user : index_.users(value)) {
      const bool ends =
          is_any(*user, {"Log", "Reciprocal"}) || (user->is("Div") && user->input(1) == value);
      const bool is_root = is_any(*user, {"Sqrt", "Pow"});
      const bool leads_on =
          !ends && (is_root || is_arithmetic(*user)) && add_guarded(user->output(), reach - 1);
      if (!ends && !is_root && !leads_on) continue;
      sensitive_.insert(user->output());
      // The reciprocal of a small value is beyond fp16, until it has scaled something.
      if (is_any(*user, {"Reciprocal", "Pow"}) ||
          (user->is("Div") && graph_.constant(user->input(0)) != nullptr))
        for (const Node* next : index_.users(user->output()))
          if (next->is("Mul")) sensitive_.insert(next->output());
      found = true;
    }
    return guards_[value] = found;
  }

  /// Marks the ops from a square, an exponential or a probability down to this value, and says
  /// whether there are any. A filter bank may lie between.
  bool add_sources(const std::string& value, int reach) {
    const Node* node = reach > 0 ? index_.producer(value) : nullptr;
    if (node == nullptr) return false;
    if (const auto known = is_fed_.find(value); known != is_fed_.end()) return known->second;
    bool found = is_square(graph_, *node) || is_any(*node, {"Exp", "Sigmoid", "Softmax"});
    if (!found && keeps_values_small(*node))
      for (const std::string& input : node->inputs) found = add_sources(input, reach - 1) || found;
    if (found) sensitive_.insert(node->output());
    return is_fed_[value] = found;
  }

  bool keeps_values_small(const Node& node) const {
    if (!node.is("MatMul"))
      return only_moves_values(node) || is_reduction(node) ||
             is_any(node, {"Add", "Cast", "Clip", "Div", "Max", "Mul", "Pow", "Sqrt"});
    return std::ranges::any_of(node.inputs, [&](const std::string& name) {
      const Tensor* bank = graph_.constant(name);
      return bank != nullptr && bank->count() > 0 && range_of(to_floats(*bank)).low >= 0;
    });
  }

  const Graph& graph_;
  const GraphIndex& index_;
  Names& sensitive_;
  std::unordered_map<std::string, bool> guards_;
  std::unordered_map<std::string, bool> is_fed_;
};

/// The values between the inputs and this Log, if they are those of a log spectrum: fixed filters,
/// a square, and `small_values`. Otherwise none.
Names front_end_of(const Node& log, const Graph& graph, const GraphIndex& index,
                   const Names& small_values) {
  const auto holds_floats = [&](const std::string& name) {
    return is_float(graph.type_of(name).dtype.value_or(DType::Bool));
  };
  const auto is_part = [&](const Node& node) {
    const bool is_filter =
        is_any(node, {"Conv", "Div", "Gemm", "MatMul", "Mul"}) &&
        (graph.constant(node.input(0)) != nullptr || graph.constant(node.input(1)) != nullptr);
    return holds_floats(node.output()) &&
           (is_filter || only_moves_values(node) || small_values.contains(node.output()) ||
            is_any(node, {"Add", "Cast", "DFT", "Neg", "ReduceMean", "STFT", "Sub"}));
  };
  Names values = upstream_of({log.input(0)}, index, is_part);
  std::erase_if(values, [&](const std::string& name) {
    return index.producer(name) == nullptr || !holds_floats(name);
  });
  bool has_square = false;
  for (const std::string& name : values) {
    if (!is_part(*index.producer(name))) return {};
    has_square = has_square || is_square(graph, *index.producer(name));
  }
  return has_square ? values : Names();
}

}  // namespace

Float32Reasons sensitive_values(const Graph& graph, const GraphIndex& index) {
  Names angles;
  Names small_values;
  Float32Reasons reasons;
  if (any_node(graph, is_wave)) Angles(graph, index).add_to(angles);
  SmallValues small(graph, index, small_values);
  for_each_node(graph.main, [&](const Node& node) {
    small.add_for(node);
    const std::optional<Shrinking> shrinking = shrinking_of(graph, node);
    const Node* product = shrinking && !shrinking->can_move
                              ? index.producer(node.input(shrinking->input), "MatMul")
                              : nullptr;
    if (product != nullptr && graph.constant(product->input(0)) == nullptr &&
        graph.constant(product->input(1)) == nullptr)
      for (const std::string& name : {product->output(), node.output()})
        reasons[name] = Float32Reason::DividedProduct;
  });
  for_each_node(graph.main, [&](const Node& node) {
    if (!node.is("Log")) return;
    for (const std::string& name : front_end_of(node, graph, index, small_values))
      reasons[name] = Float32Reason::FrontEnd;
  });
  for (const std::string& name : small_values) reasons[name] = Float32Reason::SmallValues;
  for (const std::string& name : angles) reasons[name] = Float32Reason::Angle;
  return reasons;
}

}  // namespace snugfit
