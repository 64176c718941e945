#include "graph/node_view.h"

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "graph/op_kinds.h"

namespace snugfit {
namespace {

/// Follows a value back to its sources, and gives up after `visits_left` nodes.
bool has_no_negatives(const NodeView& site, const std::string& name, int& visits_left) {
  if (const Tensor* tensor = site.graph.constant(name))
    return is_integer(tensor->dtype()) &&
           std::ranges::all_of(to_integers(*tensor), [](int64_t value) { return value >= 0; });
  const Node* node = site.index.producer(name);
  const std::optional<DType> dtype = site.graph.type_of(name).dtype;
  if (node == nullptr || --visits_left < 0 || (dtype != DType::Int64 && dtype != DType::Int32))
    return false;
  const auto holds = [&](const std::string& input) {
    return has_no_negatives(site, input, visits_left);
  };
  if (is_any(*node, {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"})) return true;
  if (is_any(*node, {"Add", "Concat", "Div", "Min", "Mul"}))
    return std::ranges::all_of(node->inputs, holds);
  if (node->is("Max")) return std::any_of(node->inputs.rbegin(), node->inputs.rend(), holds);
  if (node->is("Mod")) return holds(node->input(node->integer("fmod", 0) != 0 ? 0 : 1));
  if (node->is("Range"))
    return holds(node->input(0)) && (holds(node->input(2)) || holds(node->input(1)));
  if (node->is("TopK")) return name == node->output(1);
  if (node->is("Where")) return holds(node->input(1)) && holds(node->input(2));
  return is_any(*node, {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice",
                        "Squeeze", "Tile", "Transpose", "Unsqueeze"}) &&
         holds(node->input(0));
}

}  // namespace

std::string NodeView::choice(const std::string& attribute,
                             std::initializer_list<std::string_view> known) const {
  std::string value = node.get(attribute, std::string(*known.begin()));
  if (std::ranges::count(known, value) == 0)
    fail("the {} \"{}\" is not supported", attribute, value);
  return value;
}

void NodeView::require_attributes_among(std::string_view known) const {
  for (const auto& [key, attribute] : node.attributes)
    if (std::ranges::count(split(known, ' '), key) == 0)
      fail("its attribute \"{}\" is not supported", key);
}

const Tensor& NodeView::require_constant(size_t input, std::string_view what) const {
  const Tensor* tensor = constant(input);
  if (tensor == nullptr) fail("its {} must be constant", what);
  return *tensor;
}

std::optional<Shape> NodeView::integers(size_t input) const {
  const Tensor* tensor = constant(input);
  return tensor != nullptr ? std::optional(to_integers(*tensor)) : std::nullopt;
}

bool NodeView::is_never_negative(size_t input) const {
  int visits_left = 64;
  return has_no_negatives(*this, node.input(input), visits_left);
}

bool NodeView::wants(size_t output) const {
  const std::string& name = node.output(output);
  return !name.empty() && (index.is_output(name) || !index.users(name).empty());
}

int64_t NodeView::rank(size_t input) const {
  const ValueType known = type(input);
  if (!known.dims) fail("the rank of its input is unknown; fixing sizes with --shape may help");
  return std::ssize(*known.dims);
}

int64_t NodeView::axis(int64_t axis, size_t input) const {
  const auto dims = type(input).dims;
  const int from_first = axis_within(axis, static_cast<int>(dims ? dims->size() : limits::kRank));
  return dims ? from_first : axis;
}

int64_t NodeView::known_size(size_t input, int64_t axis) const {
  const std::optional<Shape> known = sizes(input);
  return known ? (*known)[this->axis(axis, input)] : -1;
}

std::optional<Shape> fixed_split_sizes(const NodeView& split) {
  const int64_t count = std::ssize(split.node.outputs);
  const int64_t total = split.known_size(0, split.node.integer("axis", 0));
  std::optional<Shape> sizes = split.integers(1);
  if (!split.has(1) && total >= 0 && count > 0) {
    sizes = Shape(count, divide_up(total, count));
    sizes->back() = total - (count - 1) * sizes->front();
  }
  if (split.node.integer("num_outputs", count) != count || (sizes && std::ssize(*sizes) != count))
    fail("its sizes and outputs differ in number");
  return sizes;
}

bool are_equal(const Dim& a, const Dim& b) {
  // Some exporters give every open size the symbol "?".
  return a.is_known() ? a.size == b.size : !a.symbol.empty() && a.symbol != "?" && a == b;
}

bool have_equal_size(const ValueType& a, const ValueType& b, int64_t axis) {
  return a.dims && b.dims && are_equal(a.dims->at(axis), b.dims->at(axis));
}

}  // namespace snugfit
