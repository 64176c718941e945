#include "formats/coreml/lower/flexible_shapes.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/coreml/versions.h"
#include "graph/shape_options.h"

namespace snugfit::coreml {
namespace {

constexpr size_t kMostEnumerated = 128;

/// What --shape says of each axis of an input, by its name or by a symbol that it shares.
std::vector<SizeChoice> choices_for(const Graph& graph, const std::string& input,
                                    const std::vector<ShapeOption>& options) {
  const std::vector<Dim> dims = *graph.type_of(input).dims;
  std::vector<SizeChoice> choices(dims.size());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_known()) {
      choices[axis].sizes.push_back(dims[axis].size);
      continue;
    }
    const std::string& symbol = dims[axis].symbol;
    SizeChoice& choice = choices[axis];
    for (const auto& [name, given] : options) {
      if (name == input) {
        if (!given.at(axis).sizes.empty()) choice = given[axis];
      } else if (choice.sizes.empty() && !symbol.empty()) {
        const std::vector<Dim> other =
            graph.type_of(name).dims.value_or(std::vector<Dim>{{-1, name}});
        const size_t place = std::ranges::find(other, symbol, &Dim::symbol) - other.begin();
        if (place < std::min(other.size(), given.size())) choice = given[place];
      }
    }
  }
  return choices;
}

std::string example_for(const std::string& input, const std::vector<SizeChoice>& choices) {
  std::vector<std::string> sizes;
  for (const SizeChoice& choice : choices)
    sizes.push_back(choice.sizes.empty() ? "N" : choice.text());
  return fmt::format("--shape {}={}", input, fmt::join(sizes, "x"));
}

InputShapes as_range(const std::vector<SizeChoice>& choices) {
  InputShapes shapes;
  for (const SizeChoice& choice : choices) {
    shapes.usual.push_back(choice.is_range ? choice.sizes.back() : choice.sizes.front());
    shapes.lowest.push_back(std::ranges::min(choice.sizes));
    shapes.highest.push_back(std::ranges::max(choice.sizes));
  }
  if (shapes.lowest == shapes.highest) return {shapes.usual};
  return shapes;
}

/// Every combination of the listed sizes; nothing if there is a range, or if there are too many.
std::vector<Shape> combinations(const std::vector<SizeChoice>& choices) {
  std::vector<Shape> shapes(1);
  for (const SizeChoice& choice : choices) {
    if (choice.is_range || shapes.size() * choice.sizes.size() > kMostEnumerated) return {};
    std::vector<Shape> longer;
    for (const Shape& shape : shapes)
      for (const int64_t size : choice.sizes) longer.emplace_back(shape).push_back(size);
    shapes = std::move(longer);
  }
  return shapes;
}

}  // namespace

std::vector<InputShapes> input_shapes(const Graph& graph, const std::vector<std::string>& options,
                                      int version, std::vector<std::string>& warnings) {
  const std::vector<ShapeOption> given = parse_shape_options(options);
  std::vector<std::vector<SizeChoice>> inputs;
  std::vector<std::string> unbounded;
  std::vector<std::vector<Shape>> lists;  // of each input that has any
  for (const std::string& name : graph.main.inputs) {
    if (!graph.type_of(name).dims)
      fail("the rank of the input \"{0}\" is not known; give --shape {0}=SIZES", name);
    const std::vector<SizeChoice>& choices = inputs.emplace_back(choices_for(graph, name, given));
    if (std::ranges::any_of(choices, [](const SizeChoice& choice) { return choice.sizes.empty(); }))
      unbounded.push_back(example_for(name, choices));
    std::vector<Shape> listed;
    for (const SizeChoice& choice : choices)
      if (!choice.is_range && choice.sizes.size() > 1) listed.push_back(choice.sizes);
    if (!listed.empty()) lists.push_back(std::move(listed));
  }
  if (!unbounded.empty())
    fail(
        "Core ML needs a bound on every size; give {}, where N is a size (128), a list ('128|256') "
        "or a range (1..512)",
        fmt::join(unbounded, " "));

  // From iOS 18 on, several inputs may have lists, and their shapes are paired in order.
  bool enumerates = lists.size() == 1 || (version >= kIos18 && !lists.empty() &&
                                          std::ranges::count(lists, lists[0]) == std::ssize(lists));
  std::vector<InputShapes> shapes;
  for (const std::vector<SizeChoice>& choices : inputs) {
    shapes.push_back(as_range(choices));
    if (!shapes.back().lowest.empty() && combinations(choices).empty()) enumerates = false;
  }
  for (size_t i = 0; enumerates && i < inputs.size(); ++i)
    if (!shapes[i].lowest.empty()) shapes[i] = {shapes[i].usual, combinations(inputs[i])};
  if (!enumerates && !lists.empty())
    warnings.emplace_back(
        "the listed sizes became ranges that cover them: Core ML takes at most 128 listed shapes "
        "and "
        "no range beside them, for one input or, with --target ios18, for several that have the "
        "same lists");
  return shapes;
}

}  // namespace snugfit::coreml
