#include <algorithm>
#include <unordered_set>

#include "graph/passes/passes.h"

namespace snugfit {
namespace {

using Names = std::unordered_set<std::string>;

bool sweep(Body& body, Names& live) {
  live.insert(body.outputs.begin(), body.outputs.end());
  live.insert(body.inputs.begin(), body.inputs.end());
  bool changed = false;
  std::vector<Node> kept;
  for (; !body.nodes.empty(); body.nodes.pop_back()) {
    Node& node = body.nodes.back();
    const auto is_live = [&](const std::string& name) {
      return !name.empty() && live.contains(name);
    };
    if (!node.outputs.empty() && std::ranges::none_of(node.outputs, is_live)) {
      changed = true;
      continue;
    }
    live.insert(node.inputs.begin(), node.inputs.end());
    live.insert(node.outputs.begin(), node.outputs.end());
    for (auto& [key, attribute] : node.attributes)
      if (Body* inner = std::get_if<Body>(&attribute)) changed = sweep(*inner, live) || changed;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  body.nodes = std::move(kept);
  return changed;
}

}  // namespace

bool remove_dead_code(Graph& graph) {
  Names live;
  const bool changed = sweep(graph.main, live);
  const auto is_dead = [&](const auto& entry) { return !live.contains(entry.first); };
  std::erase_if(graph.types, is_dead);
  return std::erase_if(graph.constants, is_dead) > 0 || changed;
}

}  // namespace snugfit
