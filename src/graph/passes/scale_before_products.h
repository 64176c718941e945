#pragma once

#include "graph/graph.h"

namespace snugfit {

/// Turns (q @ k) * c into (q * c) @ k where c shrinks it: attention scores that fit in fp16 once
/// they are scaled may overflow it before. Types must have been inferred.
void scale_before_products(Graph& graph);

}  // namespace snugfit
