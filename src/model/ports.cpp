#include "model/ports.h"

namespace snugfit {

void ModelPort::add_axis(SizeChoice size, const std::string& symbol) {
  shape.push_back(size.sizes.empty() && !symbol.empty() ? symbol : size.text());
  sizes.push_back(std::move(size));
}

void ModelPort::set_shape(const Shape& dims) {
  shape.clear();
  sizes.clear();
  for (const int64_t size : dims) add_axis(size < 0 ? SizeChoice{} : SizeChoice{{size}});
}

std::vector<ModelPort> ports_of(const Graph& graph, const std::vector<std::string>& names) {
  std::vector<ModelPort> ports;
  for (const std::string& name : names) {
    const ValueType type = graph.type_of(name);
    ModelPort port{{name, type.dtype ? std::string(name_of(*type.dtype)) : "other"}};
    // Shape inference makes up symbols that start with "unk__".
    for (const Dim& dim : type.dims.value_or(std::vector<Dim>()))
      port.add_axis(dim.is_known() ? SizeChoice{{dim.size}} : SizeChoice{},
                    dim.symbol.starts_with("unk__") ? "" : dim.symbol);
    ports.push_back(std::move(port));
  }
  return ports;
}

std::vector<ModelPort> state_ports_of(const Graph& graph) {
  std::vector<std::string> names;
  for (const State& state : graph.states) names.push_back(state.input);
  return ports_of(graph, names);
}

}  // namespace snugfit
