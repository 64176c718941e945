#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/shape_options.h"

namespace snugfit::coreml {

/// The shapes that an input accepts: one, a list, or all between two.
struct InputShapes {
  Shape usual;
  std::vector<Shape> enumerated;
  Shape lowest;  ///< empty unless some input has a range
  Shape highest;
};

/// One for each input of the graph, with the sizes that it leaves open taken from --shape. Core ML
/// compiles every listed shape and loads the default, so only sizes that agree are given as those.
/// Throws if any size has no bound, or if no sizes agree.
std::vector<InputShapes> input_shapes(const Graph& graph, const std::vector<ShapeOption>& options,
                                      int version, const GraphTools& tools,
                                      std::vector<std::string>& warnings);

/// One combination of listed sizes, for a function of its own.
struct StaticShapes {
  std::string function;  ///< "size_128", or "size_2_128" if two sizes vary
  std::vector<Shape> inputs;
};

/// The combinations at which the graph can run. Throws unless --shape has a list and no range.
std::vector<StaticShapes> static_shapes(const Graph& graph, const std::vector<ShapeOption>& options,
                                        const GraphTools& tools,
                                        std::vector<std::string>& warnings);

}  // namespace snugfit::coreml
