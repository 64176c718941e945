#include "formats/mnn/net.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace snugfit::mnn {

void Subgraph::remove_unused_ops() {
  std::unordered_set<TensorId> used(outputs.begin(), outputs.end());
  used.insert(inputs.begin(), inputs.end());
  const auto is_unused = [&](const Op& op) {
    return std::ranges::none_of(op.outputs, [&](TensorId id) { return used.contains(id); });
  };
  for (const Op& op : std::views::reverse(ops))
    if (!is_unused(op)) used.insert(op.inputs.begin(), op.inputs.end());
  std::erase_if(ops, is_unused);
}

}  // namespace snugfit::mnn
