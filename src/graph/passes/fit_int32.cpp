#include "graph/passes/fit_int32.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "graph/integer_ranges.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

constexpr int64_t kInt32Count = int64_t{1} << 31;
constexpr int kDeepestExpression = 256;

/// Whether an input that is larger than usual, but still an int32, could make the value wrap.
bool is_at_risk(const IntegerRange& range) {
  return !range.wraps_at.empty() ||
         (!range.is_proven && range.magnitude() > 1.5 * IntegerRanges::kUsualInput);
}

/// Whether the low 32 bits of this input are all that the op needs.
bool needs_only_low_bits(const Node& node, size_t input, const Graph& graph) {
  if (node.is("Cast"))
    return !is_float(graph.type_of(node.output()).dtype.value_or(DType::Float32));
  if (is_any(node, {"Pow", "TopK", "Resize"})) return node.is("Pow") == (input == 0);
  return only_moves_values(node) ||
         is_any(node, {"Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "CumSum", "MatMul", "Mul",
                       "Neg", "Range", "ReduceProd", "ReduceSum", "ReduceSumSquare",
                       "ScatterElements", "ScatterND", "Shape", "Size", "Sub"});
}

/// Computes an expression of integers again in another arithmetic. Its methods throw `Error` if a
/// part that may wrap has no form there.
class Recomputer {
 public:
  Recomputer(const IntegerRanges& ranges, const GraphIndex& index, GraphBuilder& builder)
      : ranges_(ranges), builder_(builder), index_(index) {}
  Recomputer(const Recomputer&) = delete;
  Recomputer& operator=(const Recomputer&) = delete;
  virtual ~Recomputer() = default;

  std::string of(const std::string& value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    if (++depth_ > kDeepestExpression) fail("it is too long");
    const IntegerRange range = ranges_.of(value);
    const Node* node = is_at_risk(range) ? index_.producer(value) : nullptr;
    std::string result = node != nullptr ? of_node(*node) : "";
    if (result.empty() && !range.wraps_at.empty()) fail("it has no such form");
    --depth_;
    return known_[value] = result.empty() ? of_int32(value) : result;
  }

 protected:
  virtual std::string of_int32(const std::string& value) = 0;
  /// Empty for an op that it does not have.
  virtual std::string of_node(const Node& node) = 0;

  /// The same op on the recomputed values of the inputs that `is_data` selects.
  template <typename Select>
  std::string repeat(const Node& node, const Select& is_data) {
    std::vector<std::string> inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i)
      if (is_data(i) && !inputs[i].empty()) inputs[i] = of(inputs[i]);
    return builder_.add(node.op, inputs, node.attributes);
  }

  std::string moved(const Node& node) {
    if (!only_moves_values(node) || is_any(node, {"Split", "ConstantOfShape"})) return {};
    return repeat(node, [&](size_t input) { return moves_input(node, input); });
  }

  const IntegerRanges& ranges_;
  GraphBuilder& builder_;

 private:
  const GraphIndex& index_;
  std::unordered_map<std::string, std::string> known_;
  int depth_ = 0;
};

class InFloats final : public Recomputer {
 public:
  using Recomputer::Recomputer;

 private:
  std::string of_int32(const std::string& value) override {
    return builder_.cast(value, DType::Float32);
  }

  std::string of_node(const Node& node) override {
    if (is_any(node, {"Add", "MatMul", "Mul", "Neg", "Pow", "Sub"}))
      return repeat(node, [](size_t) { return true; });
    if (is_any(node, {"CumSum", "ReduceProd", "ReduceSum", "ReduceSumSquare"}))
      return repeat(node, [](size_t input) { return input == 0; });
    return moved(node);
  }
};

/// Each value is its remainder by a positive constant, from 0 on, and no step passes int32.
class InRemainders final : public Recomputer {
 public:
  InRemainders(const IntegerRanges& ranges, const GraphIndex& index, GraphBuilder& builder,
               const std::string& modulus)
      : Recomputer(ranges, index, builder),
        largest_(static_cast<int64_t>(ranges.of(modulus).high)),
        is_scalar_(builder.graph().constant(modulus)->count() == 1),
        modulus_(is_scalar_ ? integer(largest_) : modulus) {}

 private:
  std::string integer(int64_t value) {
    return builder_.constant(builder_.prefix + "/integer",
                             Tensor::of(DType::Int64, {}, Shape{value}));
  }

  std::string reduced(const std::string& op, const std::string& a, const std::string& b) {
    return of_int32(builder_.add(op, {a, b}));
  }

  std::string sum(const std::string& a, const std::string& b) {
    return 2 * largest_ <= kInt32Count ? reduced("Add", a, b)
                                       : reduced("Sub", a, builder_.add("Sub", {modulus_, b}));
  }

  /// Of the remainder of this value.
  int64_t upper_bound(const std::string& value) const {
    const IntegerRange range = ranges_.of(value);
    const bool is_smaller =
        range.is_proven && range.low >= 0 && range.high < static_cast<double>(largest_);
    return is_smaller ? static_cast<int64_t>(range.high) : largest_ - 1;
  }

  /// By Horner's rule, over digits of the second factor so small that no product wraps.
  std::string product(std::string first, std::string second) {
    if (builder_.graph().constant(first) != nullptr) std::swap(first, second);
    const std::string a = of(first);
    const std::string b = of(second);
    const int64_t most = upper_bound(second);
    if (upper_bound(first) * most < kInt32Count) return reduced("Mul", a, b);
    const auto base = std::max<int64_t>(std::bit_floor<uint64_t>(kInt32Count / largest_), 2);
    int64_t unit = 1;
    while (unit * base <= most) unit *= base;
    std::string total;
    for (; unit > 0; unit /= base) {
      const std::string digit =
          builder_.add("Mod", {builder_.add("Div", {b, integer(unit)}), integer(base)});
      const std::string term = reduced("Mul", a, digit);
      if (!total.empty())
        total = base == 2 ? sum(total, total) : reduced("Mul", total, integer(base));
      total = total.empty() ? term : sum(total, term);
    }
    return total;
  }

  std::string of_int32(const std::string& value) override {
    return builder_.add("Mod", {value, modulus_});
  }

  std::string of_node(const Node& node) override {
    const std::string& a = node.input(0);
    if (node.is("Mul")) return product(a, node.input(1));
    if (node.is("Pow") && builder_.graph().scalar(node.input(1)) == 2.0F) return product(a, a);
    if (node.is("Neg")) return of_int32(builder_.add("Neg", {of(a)}));
    if (is_any(node, {"Add", "Sub"})) {
      const std::string first = of(a);
      const std::string second = of(node.input(1));
      return node.is("Add") ? sum(first, second) : reduced("Sub", first, second);
    }
    if (!is_scalar_) return {};  // several moduli would not stay with their elements
    if (!is_any(node, {"CumSum", "ReduceSum"})) return moved(node);
    const std::optional<int64_t> terms = terms_of_sum(node, builder_.graph());
    if (!terms || *terms * largest_ > kInt32Count) return {};
    return of_int32(repeat(node, [](size_t input) { return input == 0; }));
  }

  int64_t largest_;
  bool is_scalar_;
  std::string modulus_;
};

class Fitter {
 public:
  explicit Fitter(Graph& graph) : graph_(graph), index_(graph), ranges_(graph, index_) {}

  bool run() {
    for_each_body(graph_.main, [&](const Body& body) {
      for (const std::string& output : body.outputs)
        refuse_if_it_wraps(output, fmt::format("the output \"{}\"", output));
    });
    const bool changed = rewrite_nodes(graph_, [&](const Node& node, GraphBuilder& builder) {
      if (rewrite(node, builder)) return true;
      refuse_growing_states(node);
      for (size_t i = 0; i < node.inputs.size(); ++i)
        if (!needs_only_low_bits(node, i, graph_)) refuse_if_it_wraps(node.inputs[i], node.label());
      return false;
    });
    constexpr size_t kShown = 5;
    refusals_.resize(std::min(refusals_.size(), kShown));
    if (!refusals_.empty())
      fail(
          "its int64 arithmetic may pass 2^31, and this format's integers have 32 bits. Compute "
          "these values outside the model, or Cast them to int32 where they are known to fit:\n  "
          "{}",
          fmt::join(refusals_, "\n  "));
    return changed;
  }

 private:
  void refuse_if_it_wraps(const std::string& value, const std::string& user) {
    if (graph_.type_of(value).dtype != DType::Int64 || graph_.constant(value) != nullptr) return;
    if (const std::string source = ranges_.of(value).wraps_at; !source.empty())
      refusals_.push_back(fmt::format("{}, whose result {} needs", source, user));
  }

  /// The Mul that scales `state` up on its way to `value` through sums and products, if any does.
  const Node* growth_between(const std::string& state, const std::string& value) const {
    std::vector<std::pair<std::string, const Node*>> pending{{value, nullptr}};
    std::set<std::pair<std::string, bool>> seen;
    while (!pending.empty()) {
      const auto [name, growth] = std::move(pending.back());
      pending.pop_back();
      if (name == state && growth != nullptr) return growth;
      const Node* node = index_.producer(name);
      if (node == nullptr || !seen.emplace(name, growth != nullptr).second) continue;
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const bool grows = node->is("Mul") && ranges_.of(node->input(1 - i)).magnitude() > 1;
        if (is_any(*node, {"Add", "Mul", "Sub"}) || moves_input(*node, i))
          pending.emplace_back(node->inputs[i], grows ? node : growth);
      }
    }
    return nullptr;
  }

  /// The estimate for a loop's body covers one step, and a state that each step multiplies soon
  /// passes it.
  void refuse_growing_states(const Node& node) {
    const Body* body = is_any(node, {"Loop", "Scan"}) ? node.find<Body>("body") : nullptr;
    if (body == nullptr) return;
    // A Loop's body also takes its counter and its condition, and returns the latter.
    const size_t skipped = node.is("Loop") ? 1 : 0;
    const int64_t states = std::ssize(body->inputs) - node.integer("num_scan_inputs", 1);
    for (size_t i = skipped;
         i < body->outputs.size() && i + skipped < body->inputs.size() && std::cmp_less(i, states);
         ++i) {
      if (graph_.type_of(body->outputs[i]).dtype != DType::Int64) continue;
      if (const Node* growth = growth_between(body->inputs[i + skipped], body->outputs[i]))
        refusals_.push_back(fmt::format("{}, which {} repeats", growth->label(), node.label()));
    }
  }

  bool rewrite(const Node& node, GraphBuilder& builder) const {
    if (!is_any(node, {"Cast", "Mod"}) || graph_.type_of(node.input(0)).dtype != DType::Int64 ||
        needs_only_low_bits(node, 0, graph_))
      return false;
    const IntegerRange range = ranges_.of(node.input(0));
    // Beyond int64 the source wraps too, which exact arithmetic would not follow.
    if (node.is("Cast") ? range.wraps_at.empty() : !is_at_risk(range) || range.magnitude() > 0x1p63)
      return false;
    try {
      if (node.is("Cast"))
        builder.add("Cast", {InFloats(ranges_, index_, builder).of(node.input(0))},
                    node.attributes);
      else
        add_remainder(node, builder);
    } catch (const Error&) {
      return false;
    }
    builder.name_last_output(node.output());
    return true;
  }

  void add_remainder(const Node& node, GraphBuilder& builder) const {
    const std::string& modulus = node.input(1);
    if (graph_.constant(modulus) == nullptr || ranges_.of(modulus).low < 1 ||
        ranges_.of(modulus).high > INT32_MAX)
      fail("its modulus is no positive int32");
    const std::string remainder = builder.add(
        "Mod", {InRemainders(ranges_, index_, builder, modulus).of(node.input(0)), modulus});
    if (node.integer("fmod", 0) == 0 || ranges_.of(node.input(0)).low >= 0) return;
    // With fmod, the remainder has the sign of the dividend.
    const std::string dividend = InFloats(ranges_, index_, builder).of(node.input(0));
    const std::string is_negative =
        builder.add("Less", {dividend, builder.scalar(DType::Float32, 0)});
    const std::string opposite =
        builder.add("Mod", {builder.add("Sub", {modulus, remainder}), modulus});
    builder.add("Where", {is_negative, builder.add("Neg", {opposite}), remainder});
  }

  Graph& graph_;
  const GraphIndex index_;
  const IntegerRanges ranges_;
  std::vector<std::string> refusals_;
};

}  // namespace

bool fit_int32(Graph& graph) { return Fitter(graph).run(); }

}  // namespace snugfit
