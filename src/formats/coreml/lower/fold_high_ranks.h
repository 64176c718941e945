#pragma once

#include "graph/graph.h"

namespace snugfit::coreml {

/// Puts each op that has a tensor of rank 6 or more between reshapes that merge the axes that it
/// treats alike. An op stays as it is if one of its tensors has several flexible sizes.
bool fold_high_ranks(Graph& graph);

}  // namespace snugfit::coreml
