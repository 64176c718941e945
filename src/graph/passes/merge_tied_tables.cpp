#include "graph/passes/merge_tied_tables.h"

#include <algorithm>
#include <set>

#include "base/strided.h"
#include "graph/layers.h"

namespace snugfit {
namespace {

bool is_transposed_copy(const Tensor& copy, const Tensor& table) {
  const Shape& shape = table.shape();
  if (copy.dtype() != table.dtype() || copy.shape() != Shape{shape[1], shape[0]}) return false;
  // One row tells most weights apart, and takes no time.
  const Bytes row = strided_view(table, 0, {shape[1]}, {1}).bytes();
  const Bytes column = strided_view(copy, 0, {shape[1]}, {shape[0]}).bytes();
  return std::ranges::equal(row.span(), column.span()) &&
         find_equal_tensors({table, permuted(copy, {1, 0})})[1] == 0;
}

}  // namespace

void merge_tied_tables(Graph& graph, std::map<std::string, std::vector<std::string>>& aliases) {
  std::set<std::string> tables;
  std::set<std::string> matrices;
  const GraphIndex index(graph);
  for (const GraphLayer& layer : find_layers(graph, index)) {
    if (layer.node->is("Gather") && layer.weight.rank() == 2) tables.insert(layer.weight.name);
    if (layer.is_linear()) matrices.insert(layer.weight.name);
  }
  for (const std::string& name : matrices) {
    if (tables.contains(name) || index.is_output(name)) continue;
    const auto table = std::ranges::find_if(tables, [&](const std::string& each) {
      return is_transposed_copy(graph.constants.at(name), graph.constants.at(each));
    });
    if (table == tables.end()) continue;
    graph.constants.erase(name);
    graph.main.nodes.insert(graph.main.nodes.begin(),
                            {"Transpose", {*table}, {name}, {{"perm", Shape{1, 0}}}});
    std::vector<std::string>& names = aliases[*table];
    names.push_back(name);
    if (auto own = aliases.extract(name))
      std::ranges::move(own.mapped(), std::back_inserter(names));
  }
}

}  // namespace snugfit
