#include <algorithm>

#include "base/error.h"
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

}  // namespace

void set_input_shapes(Graph& graph, const std::vector<std::string>& shapes) {
  std::map<std::string, int64_t> symbols;
  const std::vector<std::string>& inputs = graph.main.inputs;
  for (const std::string& text : shapes) {
    in_context("--shape " + text, [&] {
      const ShapeOption option = parse_shape_options({text})[0];
      const std::string& name = option.name;
      if (std::ranges::count(inputs, name) > 0)
        return set_shape(graph.types[name], option.axes, symbols);
      const bool is_symbol = std::ranges::any_of(inputs, [&](const std::string& input) {
        return std::ranges::count(graph.type_of(input).dims.value_or(std::vector<Dim>()), name,
                                  &Dim::symbol) > 0;
      });
      if (!is_symbol)
        fail("there is no such input or dimension; the inputs are {}", fmt::join(inputs, ", "));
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
}

}  // namespace snugfit
