#include "graph/passes/reorder_attention.h"

#include "graph/passes/drop_key_biases.h"
#include "graph/passes/passes.h"
#include "graph/passes/scale_before_products.h"

namespace snugfit {

void reorder_attention(Graph& graph) {
  drop_key_biases(graph);
  scale_before_products(graph);
  remove_dead_code(graph);
}

}  // namespace snugfit
