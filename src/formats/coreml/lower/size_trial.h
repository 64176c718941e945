#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace snugfit::coreml {

/// Two sizes that must be equal, and are not.
struct SizeConflict {
  std::string where;
  int64_t first = 0;
  int64_t second = 0;
};

/// Finds out, by shape inference, whether a graph can run with its inputs at given sizes.
class SizeTrial {
 public:
  /// Inference alone takes one pass, and loses track of most sizes that the graph computes.
  /// Folding follows those too, and takes a pass or more for each layer.
  enum class Depth : uint8_t { Inference, Folding };

  SizeTrial(Graph graph, const GraphTools& tools, Depth depth);

  /// Takes one shape for each input. A conflict is certain; its absence is not.
  std::optional<SizeConflict> conflict_at(const std::vector<Shape>& shapes) const;

 private:
  Graph graph_;
  const GraphTools& tools_;
  Depth depth_;
};

}  // namespace snugfit::coreml
