#include "graph/integer_ranges.h"

#include <algorithm>
#include <cmath>

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Far beyond int64, and its square is still finite.
constexpr double kHuge = 1e30;

const IntegerRange kInput{-IntegerRanges::kUsualInput, IntegerRanges::kUsualInput, false, true};
const IntegerRange kSize{0, IntegerRanges::kUsualSize, false};

/// These bounds, for a value that is computed from both.
IntegerRange from_both(const IntegerRange& a, const IntegerRange& b, double low, double high) {
  return {std::max(low, -kHuge), std::min(high, kHuge), a.is_proven && b.is_proven,
          a.from_data || b.from_data, a.wraps_at.empty() ? b.wraps_at : a.wraps_at};
}

IntegerRange either(const IntegerRange& a, const IntegerRange& b) {
  return from_both(a, b, std::min(a.low, b.low), std::max(a.high, b.high));
}

/// Of up to this magnitude, and negative only if one of them can be.
IntegerRange up_to(const IntegerRange& a, const IntegerRange& b, double magnitude) {
  return from_both(a, b, a.low < 0 || b.low < 0 ? -magnitude : 0, magnitude);
}

IntegerRange product(const IntegerRange& a, const IntegerRange& b) {
  if (!a.is_proven && !b.is_proven && !(a.from_data && b.from_data))
    return up_to(a, b, std::max(a.magnitude(), b.magnitude()));
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return from_both(a, b, low, high);
}

/// None for an op of another kind.
std::optional<IntegerRange> of_arithmetic(const Node& node, const IntegerRange& a,
                                          const IntegerRange& b) {
  if (node.is("Add")) return from_both(a, b, a.low + b.low, a.high + b.high);
  if (node.is("Sub")) return from_both(a, b, a.low - b.high, a.high - b.low);
  if (node.is("Mul")) return product(a, b);
  if (node.is("Neg")) return from_both(a, a, -a.high, -a.low);
  if (node.is("Abs")) return from_both(a, a, 0, a.magnitude());
  if (node.is("Div"))
    return up_to(a, b, std::ceil(a.magnitude() / (b.is_proven ? std::max(b.low, 1.0) : 1)));
  if (node.is("Pow")) return up_to(a, b, std::pow(a.magnitude(), std::max(b.high, 0.0)));
  if (node.is("Mod")) {
    const bool is_signed = b.low < 0 || (node.integer("fmod", 0) != 0 && a.low < 0);
    // A remainder that is no smaller than its dividend was, as far as we know, never reduced.
    if (!a.is_proven && a.magnitude() < b.magnitude())
      return IntegerRange{is_signed ? -a.magnitude() : 0, a.magnitude(), false, a.from_data};
    const double most = std::max(b.magnitude() - 1, 0.0);
    return IntegerRange{is_signed ? -most : 0, most, b.is_proven, a.from_data || b.from_data};
  }
  if (node.is("BitwiseAnd"))
    for (const IntegerRange* mask : {&a, &b})
      if (mask->is_proven && mask->low >= 0 && mask->high <= INT32_MAX)
        return IntegerRange{0, mask->high, true, a.from_data || b.from_data};
  if (is_any(node, {"BitwiseAnd", "BitwiseOr", "BitwiseXor"})) return either(a, b);
  return std::nullopt;
}

}  // namespace

bool moves_input(const Node& node, size_t input) {
  if (node.is("Where")) return input > 0;
  if (is_any(node, {"Pad", "ScatterElements", "ScatterND"})) return input == 0 || input == 2;
  return node.is("Concat") ||
         (input == 0 && only_moves_values(node) && !node.is("ConstantOfShape"));
}

std::optional<int64_t> terms_of_sum(const Node& node, const Graph& graph) {
  const std::optional<Shape> sizes = graph.type_of(node.input(0)).sizes();
  const std::optional<Shape> axes = graph.integers(node, "axes", 1);
  if (!sizes) return std::nullopt;
  const int64_t rank = std::ssize(*sizes);
  double terms = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axes && !axes->empty() && std::ranges::count(*axes, axis) == 0 &&
        std::ranges::count(*axes, axis - rank) == 0)
      continue;
    terms *= static_cast<double>((*sizes)[axis]);
    if (terms < 0 || terms > INT32_MAX) return std::nullopt;
  }
  return static_cast<int64_t>(terms);
}

IntegerRanges::IntegerRanges(const Graph& graph, const GraphIndex& index)
    : graph_(graph), index_(index) {
  bound_inputs();
  for_each_node(graph.main, [&](const Node& node) {
    if (node.is("TopK")) ranges_[node.output(1)] = kSize;
    const std::optional<DType> dtype = graph.type_of(node.output()).dtype;
    if (dtype != DType::Int64 && dtype != DType::Int32) return;
    IntegerRange range = of_result(node);
    const bool computes = is_any(node, {"Add", "CumSum", "MatMul", "Mul", "Pow", "ReduceProd",
                                        "ReduceSum", "ReduceSumSquare", "Sub"});
    if (dtype == DType::Int32)  // which wraps in the source too
      range = {std::max<double>(range.low, INT32_MIN), std::min<double>(range.high, INT32_MAX),
               range.is_proven && range.magnitude() <= INT32_MAX, range.from_data};
    else if (computes && range.wraps_at.empty() &&
             (range.low < INT32_MIN || range.high > INT32_MAX))
      range.wraps_at = describe(node);
    for (size_t i = 0; i < (node.is("Split") ? node.outputs.size() : 1); ++i)
      ranges_[node.outputs[i]] = range;
  });
}

std::string IntegerRanges::describe(const Node& node) const {
  for (const std::string& input : node.inputs)
    if (graph_.constant(input) != nullptr)
      return fmt::format("{} with the constant \"{}\"", node.label(), input);
  return node.label();
}

void IntegerRanges::bound_inputs() {
  for (const std::string& input : graph_.main.inputs)
    if (lowercase(input).find("mask") != std::string::npos) ranges_[input] = {0, 1, true, true};
  for (const Node& node : graph_.main.nodes) {
    const Tensor* table = node.is("Gather") ? graph_.constant(node.input(0)) : nullptr;
    if (table == nullptr || table->rank() == 0 || node.integer("axis", 0) != 0 ||
        std::ranges::count(graph_.main.inputs, node.input(1)) == 0)
      continue;
    const auto rows = static_cast<double>(table->shape()[0]);
    ranges_[node.input(1)] = {-rows, rows - 1, true, true};
  }
}

IntegerRange IntegerRanges::of(const std::string& value) const {
  if (const auto found = ranges_.find(value); found != ranges_.end()) return found->second;
  const DType dtype = graph_.type_of(value).dtype.value_or(DType::String);
  if (const Tensor* tensor = graph_.constant(value); tensor != nullptr && is_numeric(dtype)) {
    if (tensor->count() == 0) return {};
    const Bytes bytes = aligned(cast(*tensor, DType::Float64).bytes(), alignof(double));
    const auto [low, high] = std::ranges::minmax(
        std::span(reinterpret_cast<const double*>(bytes.data()), tensor->count()));
    return ranges_[value] = {low, high};
  }
  if (dtype == DType::Bool) return {0, 1, true, true};
  if (!is_integer(dtype) || bits_of(dtype) >= 32) return kInput;
  const double count = std::ldexp(1, bits_of(dtype));
  const double low = is_signed_integer(dtype) ? -count / 2 : 0;
  return {low, low + count - 1, true, true};
}

IntegerRange IntegerRanges::of_cast(const Node& node) const {
  if (!is_float(graph_.type_of(node.input(0)).dtype.value_or(DType::Float32)))
    return of(node.input(0));
  // A float that becomes an integer is a size, a duration or a bin, unless it was scaled up.
  double most = kUsualSize;
  const Node* source = index_.producer(node.input(0));
  if (source != nullptr && is_any(*source, {"Ceil", "Floor", "Round"}))
    source = index_.producer(source->input(0));
  if (source != nullptr && source->is("Mul"))
    for (const std::string& factor : source->inputs)
      most = std::max<double>(most, std::abs(graph_.scalar(factor).value_or(0)));
  return {-most, most, false, false, most > INT32_MAX ? node.label() : ""};
}

IntegerRange IntegerRanges::of_sum(const Node& node, const IntegerRange& term) const {
  // An estimate for one term is generous enough for their sum.
  if (!term.is_proven) return term;
  const std::optional<int64_t> count =
      node.is("MatMul") ? std::nullopt : terms_of_sum(node, graph_);
  IntegerRange sum = product(term, count ? IntegerRange{0, static_cast<double>(*count)} : kSize);
  if (term.magnitude() <= 1) sum.from_data = false;  // it counts places, as a size does
  return sum;
}

IntegerRange IntegerRanges::of_moved(const Node& node) const {
  std::optional<IntegerRange> all;
  if (is_any(node, {"Pad", "Trilu"})) all.emplace();
  for (size_t i = 0; i < node.inputs.size(); ++i)
    if (moves_input(node, i) && !node.inputs[i].empty())
      all = all ? either(*all, of(node.inputs[i])) : of(node.inputs[i]);
  return all.value_or(kInput);
}

IntegerRange IntegerRanges::of_result(const Node& node) const {
  if (is_any(node, {"Shape", "Size", "NonZero"})) return kSize;
  if (is_any(node, {"ArgMax", "ArgMin"})) {
    const Shape sizes = graph_.type_of(node.input(0)).sizes().value_or(Shape());
    const int64_t axis = node.integer("axis", 0);
    const int64_t size = axis >= -std::ssize(sizes) && axis < std::ssize(sizes)
                             ? (axis < 0 ? sizes.end() : sizes.begin())[axis]
                             : -1;
    return size > 0 ? IntegerRange{0, static_cast<double>(size - 1), true, true} : kSize;
  }
  if (node.is("Cast")) return of_cast(node);
  if (node.is("ConstantOfShape")) {
    const Tensor* fill = node.find<Tensor>("value");
    const double value = fill != nullptr && fill->count() == 1 ? to_floats(*fill)[0] : 0;
    return {value, value};
  }
  if (moves_input(node, 0) || node.is("Where")) return of_moved(node);
  IntegerRange a = of(node.input(0));
  const IntegerRange b = node.input(1).empty() ? a : of(node.input(1));
  if (const std::optional<IntegerRange> range = of_arithmetic(node, a, b)) return *range;
  if (node.is("Range")) return either(a, b);
  if (is_any(node, {"CumSum", "ReduceSum"})) return of_sum(node, a);
  if (node.is("ReduceSumSquare")) return of_sum(node, product(a, a));
  if (node.is("MatMul")) return of_sum(node, product(a, b));
  if (node.is("ReduceProd")) {
    if (!a.from_data) return kSize;
    const auto factors = static_cast<double>(terms_of_sum(node, graph_).value_or(kUsualSize));
    return up_to(a, a, std::pow(a.magnitude(), factors));
  }
  if (is_any(node, {"ReduceMax", "ReduceMean", "ReduceMin", "Relu"})) return a;
  if (node.is("Sign")) return {-1, 1, true, a.from_data};
  if (!is_any(node, {"Clip", "Max", "Min"})) return kInput;
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (node.inputs[i].empty()) continue;
    const IntegerRange bound = of(node.inputs[i]);
    a = node.is("Max") || (node.is("Clip") && i == 1)
            ? from_both(a, bound, std::max(a.low, bound.low), std::max(a.high, bound.high))
            : from_both(a, bound, std::min(a.low, bound.low), std::min(a.high, bound.high));
  }
  return a;
}

}  // namespace snugfit
