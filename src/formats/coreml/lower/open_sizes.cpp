#include "formats/coreml/lower/open_sizes.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace snugfit::coreml {
namespace {

constexpr size_t kMostListedSums = 128;

/// What --shape says of a symbol: by its name, or through an input that has it.
SizeChoice choice_for_symbol(const Graph& graph, std::string_view symbol,
                             const std::vector<ShapeOption>& options) {
  if (symbol.empty()) return {};
  for (const auto& [name, given] : options) {
    const bool is_input = std::ranges::count(graph.main.inputs, name) > 0;
    const std::vector<Dim> dims = is_input ? graph.type_of(name).dims.value_or(std::vector<Dim>{})
                                           : std::vector<Dim>{{-1, name}};
    for (size_t axis = 0; axis < std::min(dims.size(), given.size()); ++axis)
      if (dims[axis].symbol == symbol && !given[axis].sizes.empty()) return given[axis];
  }
  return {};
}

SizeChoice choice_for_axis(const Graph& graph, const std::string& input, size_t axis,
                           const std::vector<ShapeOption>& options) {
  const Dim dim = graph.type_of(input).dims->at(axis);
  if (dim.is_known()) return {{dim.size}};
  SizeChoice choice = choice_for_symbol(graph, dim.symbol, options);
  for (const auto& [name, given] : options)
    if (name == input && !given.at(axis).sizes.empty()) choice = given[axis];
  return choice;
}

std::string example_for(const std::string& input, const std::vector<SizeChoice>& choices) {
  std::vector<std::string> sizes;
  for (const SizeChoice& choice : choices)
    sizes.push_back(choice.sizes.empty() ? "N" : choice.text());
  return fmt::format("--shape {}={}", input, fmt::join(sizes, "x"));
}

}  // namespace

OpenSizes::OpenSizes(const Graph& graph, const std::vector<ShapeOption>& options)
    : graph_(graph), options_(options) {
  std::vector<std::string> open;
  std::vector<std::string> unbounded;
  for (const std::string& input : graph.main.inputs) {
    const std::optional<std::vector<Dim>> dims = graph.type_of(input).dims;
    if (!dims) fail("the rank of the input \"{0}\" is not known; give --shape {0}=SIZES", input);
    std::vector<Axis>& axes = inputs_.emplace_back();
    std::vector<SizeChoice> choices;
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      const Dim& dim = (*dims)[axis];
      SizeChoice& choice = choices.emplace_back(choice_for_axis(graph, input, axis, options));
      if (choice.sizes.empty()) choice = choice_for_sum(dim.symbol);
      // Some exporters give every open size the symbol "?".
      const bool is_named = !dim.symbol.empty() && dim.symbol != "?";
      const std::string name = is_named ? dim.symbol : fmt::format("{}[{}]", input, axis);
      if (choice.sizes.empty() && std::ranges::count(open, name) == 0) open.push_back(name);
      axes.push_back(dim.is_known() ? Axis{dim.size} : Axis{0, variable_for(name, choice)});
    }
    if (std::ranges::any_of(choices, [](const SizeChoice& choice) { return choice.sizes.empty(); }))
      unbounded.push_back(example_for(input, choices));
  }
  if (!unbounded.empty())
    fail(
        "Core ML needs a bound on every size, and has none for {}; give {}, where N is a size "
        "(128), a list ('128|256') "
        "or a range (1..512)",
        fmt::join(open, ", "), fmt::join(unbounded, " "));
  for (const auto& [name, choice] : variables_)
    if (std::ranges::max(choice.sizes) > INT32_MAX)
      fail("{} is {}, and Core ML holds sizes as int32", name, choice.text());
}

size_t OpenSizes::variable_for(const std::string& name, const SizeChoice& choice) {
  const auto found = std::ranges::find_if(variables_, [&](const Variable& other) {
    return other.name == name && other.choice.is_range == choice.is_range &&
           std::ranges::is_permutation(other.choice.sizes, choice.sizes);
  });
  if (found != variables_.end()) return found - variables_.begin();
  variables_.push_back({name, choice});
  return variables_.size() - 1;
}

SizeChoice OpenSizes::choice_for_term(std::string_view term) const {
  const std::optional<int64_t> number = parse_integer(trimmed(term));
  const SizeChoice choice =
      number ? SizeChoice{{*number}} : choice_for_symbol(graph_, trimmed(term), options_);
  const auto is_size = [](int64_t size) { return size >= 0 && size <= INT32_MAX; };
  return std::ranges::all_of(choice.sizes, is_size) ? choice : SizeChoice{};
}

/// It has no sizes unless the symbol is a sum of terms that all have some.
SizeChoice OpenSizes::choice_for_sum(const std::string& symbol) const {
  if (symbol.find('+') == std::string::npos) return {};
  SizeChoice sum{{0}};
  for (const std::string_view term : split(symbol, '+')) {
    const SizeChoice choice = choice_for_term(term);
    if (choice.sizes.empty()) return {};
    std::set<int64_t> sizes;
    for (const int64_t a : sum.sizes)
      for (const int64_t b : choice.sizes) sizes.insert(a + b);
    sum.is_range = sum.is_range || choice.is_range || sizes.size() > kMostListedSums;
    sum.sizes =
        sum.is_range ? Shape{*sizes.begin(), *sizes.rbegin()} : Shape(sizes.begin(), sizes.end());
  }
  return sum;
}

bool OpenSizes::are_all_in_one_input() const {
  return std::ranges::any_of(inputs_, [&](const std::vector<Axis>& axes) {
    std::set<size_t> found;
    for (const Axis& axis : axes)
      if (axis.variable) found.insert(*axis.variable);
    return found.size() == variables_.size();
  });
}

std::vector<Shape> OpenSizes::shapes_at(const Shape& values) const {
  std::vector<Shape> shapes;
  for (const std::vector<Axis>& axes : inputs_) {
    Shape& shape = shapes.emplace_back();
    for (const Axis& axis : axes)
      shape.push_back(axis.variable ? values[*axis.variable] : axis.size);
  }
  return shapes;
}

std::optional<SizeConflict> OpenSizes::conflict_in_sums(const Shape& values) const {
  for (size_t i = 0; i < variables_.size(); ++i) {
    const std::string& symbol = variables_[i].name;
    if (choice_for_sum(symbol).sizes.empty()) continue;
    int64_t least = 0;
    int64_t most = 0;
    for (const std::string_view term : split(symbol, '+')) {
      const auto variable = std::ranges::find(variables_, trimmed(term), &Variable::name);
      const Shape sizes = variable != variables_.end()
                              ? Shape{values[variable - variables_.begin()]}
                              : choice_for_term(term).sizes;
      least += std::ranges::min(sizes);
      most += std::ranges::max(sizes);
    }
    if (const int64_t sum = std::clamp(values[i], least, most); sum != values[i])
      return SizeConflict{fmt::format("the dimension \"{}\"", symbol), values[i], sum};
  }
  return std::nullopt;
}

std::string OpenSizes::text(const Shape& values) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < variables_.size(); ++i)
    parts.push_back(fmt::format("{}={}", variables_[i].name, values[i]));
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace snugfit::coreml
