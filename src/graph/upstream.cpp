#include "graph/upstream.h"

namespace snugfit {

std::unordered_set<std::string> upstream_of(std::vector<std::string> seeds, const GraphIndex& index,
                                            const std::function<bool(const Node&)>& follows) {
  std::unordered_set<std::string> found;
  while (!seeds.empty()) {
    const std::string name = std::move(seeds.back());
    seeds.pop_back();
    const Node* producer = index.producer(name);
    if (found.insert(name).second && producer != nullptr && follows(*producer))
      seeds.insert(seeds.end(), producer->inputs.begin(), producer->inputs.end());
  }
  return found;
}

}  // namespace snugfit
