#include <algorithm>

#include "base/parallel.h"
#include "graph/passes/passes.h"

namespace snugfit {
namespace {

/// Exporters declare sizes that hold only for their example input; folding must not trust them.
void forget_declared_sizes(Graph& graph) {
  const auto forget = [&](const std::string& name) {
    if (const auto found = graph.types.find(name); found != graph.types.end())
      found->second.dims.reset();
  };
  for_each_node(graph.main, [&](const Node& node) {
    if (node.domain.empty()) std::ranges::for_each(node.outputs, forget);
    // A loop's first two inputs are its counter and its condition, whose shapes the runtime needs.
    if (const Body* body = node.is("Loop") ? node.find<Body>("body") : nullptr)
      for (size_t i = 2; i < body->inputs.size(); ++i) forget(body->inputs[i]);
  });
}

/// The outputs get back what their author declared, where inference found nothing better.
void restore_output_sizes(Graph& graph, const std::vector<ValueType>& declared) {
  for (size_t i = 0; i < declared.size(); ++i) {
    auto& dims = graph.types[graph.main.outputs[i]].dims;
    const auto& given = declared[i].dims;
    if (!dims) dims = given;
    if (!given || given->size() != dims->size()) continue;
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      Dim& dim = (*dims)[axis];
      if (!dim.is_known() && (dim.symbol.empty() || dim.symbol.starts_with("unk__")))
        dim = (*given)[axis];
    }
  }
}

}  // namespace

void simplify(Graph& graph, const GraphTools& tools) {
  std::vector<ValueType> declared;
  for (const std::string& output : graph.main.outputs) declared.push_back(graph.type_of(output));
  forget_declared_sizes(graph);
  // Each round learns the shapes that the last one's constants decide, at worst for one more layer.
  constexpr int kMostRounds = 200;
  remove_dead_code(graph);
  for (int round = 0;; ++round) {
    throw_if_interrupted();
    tools.infer_types(graph);
    bool teaches = round < kMostRounds && fold_constants(graph, tools);
    remove_dead_code(graph);  // so that the passes below count only real users
    teaches = (round < kMostRounds && remove_identities(graph)) || teaches;
    if (!teaches) break;
  }
  if (fold_batch_norm(graph)) remove_dead_code(graph);
  merge_equal_constants(graph);
  restore_output_sizes(graph, declared);
  check_graph(graph);
}

void fuse(Graph& graph, int64_t newest_opset) {
  const bool norms = fuse_norms(graph, newest_opset);
  if (fuse_activations(graph, newest_opset) || norms) remove_dead_code(graph);
  check_graph(graph);
}

}  // namespace snugfit
