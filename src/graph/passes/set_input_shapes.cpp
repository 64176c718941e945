#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// A range ("1..3000"), choices ("128|256") or "?" leave the size to run time.
int64_t parse_dimension(std::string_view text) {
  text = trimmed(text);
  if (text == "?" || text.find("..") != std::string_view::npos ||
      text.find('|') != std::string_view::npos)
    return -1;
  const std::optional<int64_t> size = parse_integer(text);
  if (!size || *size < 0) fail("\"{}\" is not a size; write the shape as 1x128x3001", text);
  return *size;
}

void set_shape(ValueType& type, std::string_view text, std::map<std::string, int64_t>& symbols) {
  std::string spelt = lowercase(text);
  std::ranges::replace(spelt, ',', 'x');
  const std::vector<std::string_view> words = split(spelt, 'x');
  if (!type.dims) type.dims.emplace(words.size());
  if (type.dims->size() != words.size())
    fail("the input has {} axes, not {}", type.dims->size(), words.size());
  for (size_t axis = 0; axis < words.size(); ++axis) {
    Dim& dim = (*type.dims)[axis];
    const int64_t size = parse_dimension(words[axis]);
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
      const size_t equals = text.rfind('=');
      if (equals == std::string::npos) fail("write it as NAME=1x128x3001");
      const std::string name(trimmed(text.substr(0, equals)));
      const std::string_view value = std::string_view(text).substr(equals + 1);
      if (std::ranges::count(inputs, name) > 0) return set_shape(graph.types[name], value, symbols);
      const bool is_symbol = std::ranges::any_of(inputs, [&](const std::string& input) {
        return std::ranges::count(graph.type_of(input).dims.value_or(std::vector<Dim>()), name,
                                  &Dim::symbol) > 0;
      });
      if (!is_symbol)
        fail("there is no such input or dimension; the inputs are {}", fmt::join(inputs, ", "));
      if (const int64_t size = parse_dimension(value); size >= 0) symbols[name] = size;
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
