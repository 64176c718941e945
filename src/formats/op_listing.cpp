#include "formats/op_listing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "formats/coreml/neural_engine.h"
#include "model/graph_model.h"

namespace snugfit {

void list_ops(const Model& model, ModelInfo& info) {
  std::map<std::string, int64_t> counts;
  if (const auto* package = dynamic_cast<const coreml::Package*>(&model)) {
    counts = coreml::count_ops(*package);
    info.off_neural_engine = coreml::ops_off_neural_engine(*package);
  } else if (const auto* own = dynamic_cast<const GraphModel*>(&model)) {
    for_each_node(own->graph().main, [&](const Node& node) {
      ++counts[node.domain.empty() ? node.op : node.domain + "." + node.op];
    });
  }
  for (const auto& [op, count] : counts) info.ops.push_back({op, count});
  std::ranges::stable_sort(info.ops, std::greater(), &OpCount::count);
}

}  // namespace snugfit
