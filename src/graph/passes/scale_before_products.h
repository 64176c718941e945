#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Turns (q @ k) * c into (q * c) @ k where c shrinks it: attention scores that fit in fp16 once
/// they are scaled may overflow it before. Types must have been inferred.
void scale_before_products(Graph& graph);

/// A node that makes one of its inputs smaller by a constant factor.
struct Shrinking {
  size_t input;
  bool can_move;  ///< false if the factor is so small that fp16 could not hold an operand times it
};
std::optional<Shrinking> shrinking_of(const Graph& graph, const Node& node);

}  // namespace snugfit
