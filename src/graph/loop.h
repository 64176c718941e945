#pragma once

#include "graph/node_view.h"

namespace snugfit {

/// The body in this attribute of an If, Loop or Scan. Throws unless it has this many inputs, and
/// at least this many outputs.
const Body& body_of(const Node& node, const std::string& attribute, size_t inputs, size_t outputs);

/// What a Loop node asks for.
struct LoopView {
  /// One size of a value that the loop stacks: a number, or else the size of an axis of one of the
  /// node's inputs. Neither is set if the size cannot be known before the first step.
  struct Size {
    int64_t known = -1;
    std::optional<size_t> input;
    int axis = 0;
  };

  explicit LoopView(const NodeView& site);

  size_t carried;
  const Body& body;
  /// For each value that is stacked, the sizes that it has in one step. None if its rank is
  /// unknown.
  std::vector<std::optional<std::vector<Size>>> stacked;
};

}  // namespace snugfit
