#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace snugfit::coreml {

/// The shapes that an input accepts: one, a list, or all between two.
struct InputShapes {
  Shape usual;
  std::vector<Shape> enumerated;
  Shape lowest;  ///< empty unless they are a range
  Shape highest;
};

/// One for each input of the graph, with the sizes that it leaves open taken from --shape. Throws,
/// naming the inputs, if any size has no bound.
std::vector<InputShapes> input_shapes(const Graph& graph, const std::vector<std::string>& options,
                                      int version, std::vector<std::string>& warnings);

}  // namespace snugfit::coreml
