#pragma once

#include "graph/graph.h"

namespace snugfit {

/// A bias of attention's keys adds the same to every score of a query, which Softmax takes away
/// again. Training therefore lets it drift, and it can leave fp16 no digits for the scores
/// themselves. Types must have been inferred.
void drop_key_biases(Graph& graph);

}  // namespace snugfit
