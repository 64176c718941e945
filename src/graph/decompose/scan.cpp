#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"
#include "graph/loop.h"

namespace snugfit::decompose {

// A Scan is a Loop whose body first looks up one step of each sequence.
void scan(const Site& site) {
  const Node& node = site.node;
  const int64_t scanned = node.integer("num_scan_inputs", 0);
  if (scanned <= 0 || scanned > std::ssize(node.inputs)) fail("its num_scan_inputs is not valid");
  const size_t carried = node.inputs.size() - scanned;
  const Body& given =
      body_of(node, "body", node.inputs.size(), std::max(carried, node.outputs.size()));
  const auto entry = [&](const std::string& attribute, size_t index) {
    const Shape values = node.get(attribute, Shape());
    return index - carried < values.size() ? values[index - carried] : 0;
  };
  const auto axis_of = [&](size_t input) {
    return site.axis(entry("scan_input_axes", input), input);
  };

  const Value step = site.body_input(DType::Int64, {});
  const Value goes_on = site.body_input(DType::Bool, {});
  Body body = site.body({step, goes_on}, {op("Identity", {goes_on})});
  Values inputs{site.size(carried, axis_of(carried)), {}};
  for (size_t i = 0; i < carried; ++i) {
    inputs.push_back(site.in(i));
    body.inputs.push_back(given.inputs[i]);
  }
  for (size_t i = carried; i < node.inputs.size(); ++i) {
    const Value sequence =
        entry("scan_input_directions", i) != 0 ? reversed(site.in(i), axis_of(i)) : site.in(i);
    const std::string element = site.emit(gather(sequence, step, axis_of(i)), &body);
    body.nodes.push_back({"Identity", {element}, {given.inputs[i]}});
  }
  body.nodes.insert(body.nodes.end(), given.nodes.begin(), given.nodes.end());
  body.outputs.insert(body.outputs.end(), given.outputs.begin(), given.outputs.end());

  std::vector<DType> dtypes;
  for (const std::string& name : given.outputs)
    dtypes.push_back(site.graph.type_of(name).dtype.value_or(DType::Float32));
  const Values results = op_with_outputs("Loop", inputs, {{"body", std::move(body)}}, dtypes);
  for (size_t i = 0; i < results.size(); ++i) {
    if (entry("scan_output_axes", i) != 0) fail("outputs can be stacked only along the first axis");
    site.out(entry("scan_output_directions", i) != 0 ? reversed(results[i], 0) : results[i], i);
  }
}

}  // namespace snugfit::decompose
