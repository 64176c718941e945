#include "graph/loop.h"

#include "base/error.h"

namespace snugfit {
namespace {

LoopView::Size size_before_first_step(const Graph& graph, const Body& body, const Dim& dim) {
  for (size_t input = 2; !dim.is_known() && input < body.inputs.size(); ++input) {
    const auto dims = graph.type_of(body.inputs[input]).dims.value_or(std::vector<Dim>());
    for (int axis = 0; axis < std::ssize(dims); ++axis)
      if (are_equal(dim, dims[axis])) return {-1, input, axis};
  }
  return {dim.size};
}

}  // namespace

const Body& body_of(const Node& node, const std::string& attribute, size_t inputs, size_t outputs) {
  const Body* body = node.find<Body>(attribute);
  if (body == nullptr || body->inputs.size() != inputs || body->outputs.size() < outputs)
    fail("its {} does not suit its inputs and outputs", attribute);
  return *body;
}

LoopView::LoopView(const NodeView& site)
    : carried(std::max<size_t>(site.node.inputs.size(), 2) - 2),
      body(body_of(site.node, "body", carried + 2,
                   std::max(carried, site.node.outputs.size()) + 1)) {
  for (size_t output = carried + 1; output < body.outputs.size(); ++output) {
    auto& sizes = stacked.emplace_back();
    const auto dims = site.graph.type_of(body.outputs[output]).dims;
    if (!dims) continue;
    sizes.emplace();
    for (const Dim& dim : *dims) sizes->push_back(size_before_first_step(site.graph, body, dim));
  }
}

}  // namespace snugfit
