#include "model/lowering_driver.h"

#include <algorithm>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "graph/passes/guard_phases.h"

namespace snugfit {

LoweringDriver::Prepared LoweringDriver::prepare(Graph graph, const FindNativeOp& find,
                                                 const GraphTools& tools) {
  const auto is_native = [&](const NodeView& site) {
    const NativeOp* row = find(site.node);
    return row != nullptr && (row->takes == nullptr || row->takes(site));
  };
  guard_phases(graph);
  decompose::Failures failures = decompose::decompose(graph, is_native, tools);
  return {std::move(graph), std::move(failures)};
}

LoweringDriver::LoweringDriver(const Prepared& prepared, FindNativeOp find)
    : graph(prepared.graph), index(graph), failures_(prepared.failures), find_(std::move(find)) {}

void LoweringDriver::check_and_lower(const Node& node) {
  if (const auto failure = failures_.find(node.output()); failure != failures_.end())
    fail("{}", failure->second);
  const NativeOp* row = find_(node);
  if (row == nullptr) fail("not supported");
  const NodeView site{graph, index, node};
  site.require_attributes_among(row->attributes);
  try {
    lower_node(site);
  } catch (const std::out_of_range&) {
    fail("its inputs or attributes do not suit one another");
  }
}

void LoweringDriver::lower_nodes(const Body& body) {
  for (const Node& node : body.nodes) {
    throw_if_interrupted();
    try {
      check_and_lower(node);
    } catch (const Error& error) {
      const auto is_lost = [&](const std::string& name) { return lost_.contains(name); };
      const bool follows_another =
          find_(node) != nullptr && std::ranges::any_of(node.inputs, is_lost);
      if (!follows_another) refusals.add(node.op, printable(node.label()), error.what());
      for (const std::string& name : node.outputs)
        if (!name.empty() && !stand_in_for(name)) lost_.insert(name);
    }
  }
}

}  // namespace snugfit
