#include <algorithm>

#include "base/error.h"
#include "base/suggestions.h"
#include "graph/passes/passes.h"
#include "graph/shape_options.h"

namespace snugfit {
namespace {

void set_shape(ValueType& type, const std::vector<SizeChoice>& axes,
               std::map<std::string, int64_t>& symbols) {
  if (!type.dims) type.dims.emplace(axes.size());
  if (type.dims->size() != axes.size())
    fail("the input has {} axes, not {}", type.dims->size(), axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Dim& dim = (*type.dims)[axis];
    const int64_t size = axes[axis].fixed_size();
    if (dim.is_known() && dim.size != size) fail("the model fixes axis {} at {}", axis, dim.size);
    if (size < 0) continue;
    if (!dim.symbol.empty()) symbols.try_emplace(dim.symbol, size);
    dim = {size};
  }
}

void require_symbol(const Graph& graph, const std::string& name) {
  std::set<std::string> symbols;
  for (const std::string& input : graph.main.inputs)
    for (const Dim& dim : graph.type_of(input).dims.value_or(std::vector<Dim>()))
      if (!dim.symbol.empty()) symbols.insert(dim.symbol);
  if (symbols.contains(name)) return;
  std::vector<std::string> known = graph.main.inputs;
  known.insert(known.end(), symbols.begin(), symbols.end());
  fail("there is no such input or dimension{}; the inputs are {}{}", did_you_mean(name, known),
       fmt::join(graph.main.inputs, ", "),
       symbols.empty() ? "" : fmt::format(", and the dimensions {}", fmt::join(symbols, ", ")));
}

}  // namespace

void set_input_shapes(Graph& graph, const std::vector<ShapeOption>& shapes) {
  std::map<std::string, int64_t> symbols;
  const std::vector<std::string>& inputs = graph.main.inputs;
  for (const ShapeOption& option : shapes) {
    in_context("--shape " + option.text(), [&] {
      const std::string& name = option.name;
      if (std::ranges::count(inputs, name) > 0)
        return set_shape(graph.types[name], option.axes, symbols);
      require_symbol(graph, name);
      if (option.axes.size() != 1) fail("a dimension has one size");
      if (const int64_t size = option.axes[0].fixed_size(); size >= 0) symbols[name] = size;
    });
  }
  // Inputs that share a symbol follow. Other values get their sizes by inference.
  for (const std::string& input : inputs)
    if (auto& dims = graph.types[input].dims)
      for (Dim& dim : *dims)
        if (const auto found = symbols.find(dim.symbol); found != symbols.end())
          dim = {found->second};
  for (const auto& [name, value] : graph.input_defaults) {
    const auto fits = [](int64_t size, int64_t own) { return size < 0 || size == own; };
    const std::optional<Shape> sizes = graph.type_of(name).sizes();
    if (!shapes.empty() && sizes && !std::ranges::equal(*sizes, value.shape(), fits))
      fail("--shape makes the input \"{}\" {}, but its default value is {}", name,
           shape_text(*sizes), shape_text(value.shape()));
  }
}

}  // namespace snugfit
