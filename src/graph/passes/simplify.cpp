#include "base/parallel.h"
#include "graph/passes/passes.h"
#include "graph/passes/settle_sizes.h"

namespace snugfit {

void simplify(Graph& graph, const GraphTools& tools) {
  // Each round learns the shapes that the last one's constants decide, at worst for one more layer.
  constexpr int kMostRounds = 200;
  remove_dead_code(graph);
  infer_types_anew(graph, tools);
  for (int round = 0; round < kMostRounds; ++round) {
    throw_if_interrupted();
    bool teaches = fold_constants(graph, tools);
    remove_dead_code(graph);  // so that the passes below count only real users
    teaches = remove_identities(graph) || teaches;
    teaches = settle_sizes(graph) || teaches;
    if (!teaches) break;
    tools.infer_types(graph);
  }
  if (fold_batch_norm(graph)) remove_dead_code(graph);
  merge_equal_constants(graph);
  check_graph(graph);
}

void fuse(Graph& graph, int64_t newest_opset) {
  const bool norms = fuse_norms(graph, newest_opset);
  if (fuse_activations(graph, newest_opset) || norms) remove_dead_code(graph);
  check_graph(graph);
}

}  // namespace snugfit
