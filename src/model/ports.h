#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/shape_options.h"
#include "snugfit/port.h"

namespace snugfit {

/// A port whose sizes can be computed with. `Port::shape` has the same as text, for people.
struct ModelPort : Port {
  std::vector<SizeChoice> sizes;

  /// An axis without sizes shows its symbol, if it has one.
  void add_axis(SizeChoice size, const std::string& symbol = {});
  /// Negative sizes are left to run time.
  void set_shape(const Shape& dims);
};

std::vector<ModelPort> ports_of(const Graph& graph, const std::vector<std::string>& names);
/// The inputs that take the graph's states.
std::vector<ModelPort> state_ports_of(const Graph& graph);

}  // namespace snugfit
