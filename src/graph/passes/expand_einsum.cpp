#include "graph/passes/expand_einsum.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

#include "base/text.h"
#include "graph/editing.h"

namespace snugfit {
namespace {

/// The axes of an ellipsis are labelled with the characters up to this one, which is the last's.
constexpr char kLastBroadcastLabel = '@';
constexpr std::string_view kEllipsis = "...";

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

template <typename Predicate>
std::string those(std::string labels, const Predicate& wanted) {
  std::erase_if(labels, [&](char label) { return !wanted(label); });
  return labels;
}

std::string spelled_out(std::string_view term, int64_t broadcast_axes) {
  std::string labels(term);
  const size_t at = labels.find(kEllipsis);
  if (at == std::string::npos) return labels;
  labels.erase(at, kEllipsis.size());
  for (int i = 0; i < broadcast_axes; ++i)
    labels.insert(at, 1, static_cast<char>(kLastBroadcastLabel - i));
  return labels;
}

bool is_term(std::string_view term) {
  return std::ranges::all_of(spelled_out(term, 0), [](uint8_t c) { return std::isalpha(c) != 0; });
}

struct Operand {
  std::string value;
  std::string labels;
  std::map<char, int64_t> sizes;  ///< negative if unknown

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
};

struct Equation {
  std::vector<Operand> operands;
  std::string result;
};

std::optional<Equation> parse(std::string text, const std::vector<ValueType>& inputs) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const auto terms = split(std::string_view(text).substr(0, arrow), ',');
  if (terms.size() != inputs.size()) return {};
  Equation equation;
  int64_t broadcast_axes = 0;
  std::string all;
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::optional<Shape> sizes = inputs[i].sizes();
    if (!is_term(terms[i]) || (!sizes && has(terms[i], '.'))) return {};
    const int64_t unnamed = sizes ? std::ssize(*sizes) - std::ssize(spelled_out(terms[i], 0)) : 0;
    Operand operand{{}, spelled_out(terms[i], unnamed)};
    if (sizes && sizes->size() != operand.labels.size()) return {};
    for (size_t axis = 0; axis < operand.labels.size(); ++axis)
      operand.sizes[operand.labels[axis]] = sizes ? (*sizes)[axis] : -1;
    broadcast_axes = std::max(broadcast_axes, unnamed);
    all += operand.labels;
    equation.operands.push_back(std::move(operand));
  }
  const auto is_alone = [&](char label) {
    return label > kLastBroadcastLabel && std::ranges::count(all, label) == 1;
  };
  std::string implied = those(all, is_alone);
  std::ranges::sort(implied);
  const std::string result = arrow == std::string::npos ? "..." + implied : text.substr(arrow + 2);
  equation.result = spelled_out(result, broadcast_axes);
  const auto is_valid = [&](char label) {
    return has(all, label) && std::ranges::count(equation.result, label) == 1;
  };
  if (!is_term(result) || !std::ranges::all_of(equation.result, is_valid)) return {};
  return equation;
}

std::optional<Equation> parse(const Node& node, const Graph& graph) {
  std::vector<ValueType> inputs;
  for (const std::string& input : node.inputs) inputs.push_back(graph.type_of(input));
  std::optional<Equation> equation = parse(node.get<std::string>("equation", ""), inputs);
  for (size_t i = 0; equation && i < inputs.size(); ++i)
    equation->operands[i].value = node.inputs[i];
  return equation;
}

/// As two operands broadcast. An unknown size may be 1.
Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b.size == 1) return a;
  if (a.size == 1 || b.is_known()) return b;
  return a.is_known() ? a : Dim();
}

class Expander {
 public:
  Expander(GraphBuilder& builder, DType dtype) : builder_(builder), dtype_(dtype) {}

  std::string expand(Equation equation) {
    std::vector<Operand>& operands = equation.operands;
    for (Operand& operand : operands) take_diagonals(operand);
    Operand product = operands.front();
    for (size_t i = 1; i < operands.size(); ++i) {
      std::string needed = equation.result;
      for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
      product = multiplied(std::move(product), operands[i], needed);
    }
    sum_all_but(product, equation.result);
    return arranged(product, equation.result);
  }

 private:
  std::string size_of(const Operand& operand, char label) {
    if (const int64_t size = operand.sizes.at(label); size >= 0) return builder_.integers({size});
    return builder_.add("Gather", {builder_.add("Shape", {operand.value}),
                                   builder_.integers({operand.axis(label)})});
  }

  std::string integer(int64_t value) {
    return builder_.constant(builder_.prefix, Tensor::of(DType::Int64, {}, Shape{value}));
  }

  void take_diagonals(Operand& operand) {
    for (int64_t axis = std::ssize(operand.labels); axis-- > 0;) {
      const char label = operand.labels[axis];
      const int64_t first = operand.axis(label);
      if (first == axis) continue;
      const std::string size = builder_.add_with_axes("Squeeze", size_of(operand, label), {0});
      const std::string range = builder_.add("Range", {integer(0), size, integer(1)});
      const auto along = [&](int64_t at) {
        Shape shape(operand.labels.size(), 1);
        shape[at] = -1;
        return builder_.add("Reshape", {range, builder_.integers(shape)});
      };
      const std::string on_diagonal = builder_.add("Equal", {along(first), along(axis)});
      operand.value =
          builder_.add("Where", {on_diagonal, operand.value, builder_.scalar(dtype_, 0)});
      sum(operand, axis);
    }
  }

  void sum(Operand& operand, int64_t axis) {
    operand.value =
        builder_.add_with_axes("ReduceSum", operand.value, {axis}, {{"keepdims", int64_t{0}}});
    operand.labels.erase(axis, 1);
  }

  void sum_all_but(Operand& operand, const std::string& kept) {
    for (int64_t axis = std::ssize(operand.labels); axis-- > 0;)
      if (!has(kept, operand.labels[axis])) sum(operand, axis);
  }

  /// An axis of size 1 broadcasts, which the inner axis of MatMul does not.
  void drop_broadcast_axes(Operand& operand, const Operand& other, const std::string& needed) {
    sum_all_but(operand, those(operand.labels, [&](char label) {
                  return operand.sizes.at(label) != 1 || !has(other.labels, label) ||
                         (other.sizes.at(label) <= 1 && has(needed, label));
                }));
  }

  std::string arranged(const Operand& operand, const std::string& labels) {
    if (labels == operand.labels) return operand.value;
    Shape order;
    for (const char label : labels) order.push_back(operand.axis(label));
    return builder_.add("Transpose", {operand.value}, {{"perm", order}});
  }

  std::string reshaped(const std::string& value, const std::vector<std::string>& sizes) {
    std::map<std::string, Attribute> attributes;
    if (builder_.graph().opset() >= 14) attributes["allowzero"] = int64_t{1};
    const std::string shape = sizes.empty() ? builder_.integers({})
                                            : builder_.add("Concat", sizes, {{"axis", int64_t{0}}});
    return builder_.add("Reshape", {value, shape}, attributes);
  }

  /// The batch axes, then one axis for each of the two groups.
  std::string as_matrices(const Operand& operand, const std::string& batch, const std::string& rows,
                          const std::string& columns) {
    std::string value = arranged(operand, batch + rows + columns);
    if (rows.size() == 1 && columns.size() == 1) return value;
    std::vector<std::string> sizes;
    for (const char label : batch) sizes.push_back(size_of(operand, label));
    for (const std::string& group : {rows, columns}) {
      std::string size = builder_.integers({1});
      for (const char label : group) size = builder_.add("Mul", {size, size_of(operand, label)});
      sizes.push_back(size);
    }
    return reshaped(value, sizes);
  }

  Operand multiplied(Operand a, Operand b, const std::string& needed) {
    // Lowerings know a weight as the second operand of MatMul.
    if (builder_.graph().constant(a.value) != nullptr) std::swap(a, b);
    drop_broadcast_axes(a, b, needed);
    drop_broadcast_axes(b, a, needed);
    sum_all_but(a, needed + b.labels);
    sum_all_but(b, needed + a.labels);
    const std::string shared = those(a.labels, [&](char label) { return has(b.labels, label); });
    const std::string batch = those(shared, [&](char label) { return has(needed, label); });
    const std::string inner = those(shared, [&](char label) { return !has(needed, label); });
    const std::string left = those(a.labels, [&](char label) { return !has(shared, label); });
    const std::string right = those(b.labels, [&](char label) { return !has(shared, label); });
    const std::string first = as_matrices(a, batch, left, inner);
    const std::string second = as_matrices(b, batch, inner, right);

    Operand product{builder_.add(inner.empty() ? "Mul" : "MatMul", {first, second}),
                    batch + left + right};
    for (const char label : left) product.sizes[label] = a.sizes.at(label);
    for (const char label : right) product.sizes[label] = b.sizes.at(label);
    for (const char label : batch) {
      const int64_t size = std::max(a.sizes.at(label), b.sizes.at(label));
      product.sizes[label] = size == 1 && a.sizes.at(label) != b.sizes.at(label) ? -1 : size;
    }
    if (left.size() == 1 && right.size() == 1) return product;
    std::vector<std::string> sizes;
    for (const char label : product.labels)
      sizes.push_back(size_of(has(left, label) ? a : has(right, label) ? b : product, label));
    product.value = reshaped(product.value, sizes);
    return product;
  }

  GraphBuilder& builder_;
  DType dtype_;
};

}  // namespace

std::optional<std::vector<Dim>> einsum_dims(const std::string& equation,
                                            const std::vector<ValueType>& inputs) {
  const std::optional<Equation> parsed = parse(equation, inputs);
  if (!parsed) return std::nullopt;
  std::vector<Dim> dims(parsed->result.size(), Dim{1});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& labels = parsed->operands[i].labels;
    for (size_t axis = 0; axis < labels.size(); ++axis)
      if (const size_t place = parsed->result.find(labels[axis]); place != std::string::npos)
        dims[place] = broadcast(dims[place], inputs[i].dims ? (*inputs[i].dims)[axis] : Dim());
  }
  return dims;
}

bool has_unequal_ellipses(const Node& einsum, const Graph& graph) {
  const std::optional<Equation> equation = parse(einsum, graph);
  if (!equation) return false;
  const std::string text = einsum.get<std::string>("equation", "");
  const auto terms = split(std::string_view(text).substr(0, text.find("->")), ',');
  std::set<int64_t> ranks;
  for (size_t i = 0; i < terms.size() && i < equation->operands.size(); ++i)
    if (has(terms[i], '.'))
      ranks.insert(std::ranges::count_if(equation->operands[i].labels,
                                         [](char label) { return label <= kLastBroadcastLabel; }));
  return ranks.size() > 1;
}

bool expand_einsum(Graph& graph) {
  return rewrite_nodes(graph, [&](const Node& node, GraphBuilder& builder) {
    if (!node.is("Einsum")) return false;
    const std::optional<DType> dtype = graph.type_of(node.input(0)).dtype;
    std::optional<Equation> equation = parse(node, graph);
    if (!dtype || !equation) return false;
    const std::string result = Expander(builder, *dtype).expand(std::move(*equation));
    if (builder.nodes.empty() || builder.nodes.back().output() != result)
      builder.add("Identity", {result});
    builder.name_last_output(node.output());
    return true;
  });
}

}  // namespace snugfit
