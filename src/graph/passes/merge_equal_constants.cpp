#include "codec/weight_codes.h"
#include "graph/editing.h"
#include "graph/passes/passes.h"

namespace snugfit {

bool merge_equal_constants(Graph& graph, std::map<std::string, std::vector<std::string>>* aliases) {
  constexpr int64_t kSmallBytes = 1 << 17;
  const GraphIndex index(graph);
  std::vector<std::string> names;
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : graph.constants) {
    if (index.is_output(name) ||
        (aliases == nullptr && (tensor.size_bytes() > kSmallBytes || codes_of(tensor))))
      continue;
    names.push_back(name);
    tensors.push_back(tensor);
  }
  std::unordered_map<std::string, std::string> replacements;
  const auto merge = [&](const std::string& name, const std::string& into) {
    replacements[name] = into;
    const Tensor& tensor = graph.constants.at(into);
    if (aliases != nullptr && is_float(tensor.dtype()) && tensor.rank() >= 2)
      (*aliases)[into].push_back(name);
  };
  const std::vector<size_t> first = find_equal_tensors(tensors);
  for (size_t i = 0; i < names.size(); ++i) {
    if (first[i] == i) continue;
    merge(names[i], names[first[i]]);
    graph.constants.erase(names[i]);
  }
  // Exporters write a weight's second name as an Identity of the first.
  rewrite_nodes(graph, [&](const Node& node, GraphBuilder&) {
    if (!node.is("Identity") || node.output().empty() || index.is_output(node.output()))
      return false;
    const auto merged = replacements.find(node.input(0));
    const std::string source = merged != replacements.end() ? merged->second : node.input(0);
    if (!graph.constants.contains(source)) return false;
    merge(node.output(), source);
    return true;
  });
  replace_uses(graph, replacements);
  return !replacements.empty();
}

}  // namespace snugfit
