#include <algorithm>

#include "base/error.h"
#include "formats/mnn/lowering/loop.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

const Body& body_of(const Site& site, const std::string& attribute, size_t inputs, size_t outputs) {
  const Body* body = site.node.find<Body>(attribute);
  if (body == nullptr || body->inputs.size() != inputs || body->outputs.size() < outputs)
    fail("its {} does not suit its inputs and outputs", attribute);
  return *body;
}

void give_out(const Site& site, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) site.out(results[i], i);
}

Values inputs_between(const Site& site, size_t begin, size_t end) {
  Values values;
  for (size_t i = begin; i < end; ++i) values.push_back(site.in(i));
  return values;
}

/// For each of the body's outputs from `first` on, the shape of an empty stack of it. A size that
/// is not known is 0.
Values empty_shapes(const Site& site, const Body& body, size_t first) {
  Values shapes;
  for (const std::string& name : std::span(body.outputs).subspan(first)) {
    Shape shape{0};
    for (const int64_t size : site.lowerer.graph.type_of(name).sizes().value_or(Shape()))
      shape.push_back(std::max<int64_t>(size, 0));
    shapes.push_back(site.builder.integers(shape));
  }
  return shapes;
}

}  // namespace

void lower_if(const Site& site) {
  const Body& then_body = body_of(site, "then_branch", 0, site.node.outputs.size());
  const Body& else_body = body_of(site, "else_branch", 0, site.node.outputs.size());
  give_out(site, site.builder.branch(
                     site.in(0), then_body.outputs.size(),
                     [&] { return site.lowerer.lower(then_body, {}); },
                     [&] { return site.lowerer.lower(else_body, {}); }));
}

void lower_loop(const Site& site) {
  const size_t count = std::max<size_t>(site.node.inputs.size(), 2);
  const Body& body =
      body_of(site, "body", count, std::max(count - 2, site.node.outputs.size()) + 1);
  const Loop loop{
      .steps = site.has(0) ? site.bound(0) : site.builder.scalar(INT32_MAX, false),
      .condition = site.has(1) ? site.in(1) : Value(),
      .carried = inputs_between(site, 2, count),
      .body = [&](const Values& arguments) { return site.lowerer.lower(body, arguments); },
      .empty_shapes = empty_shapes(site, body, count - 1),
      .makes_a_step = (!site.has(0) || site.scalar(0) > 0) && (!site.has(1) || site.scalar(1) > 0)};
  give_out(site, lower(loop, site.lowerer));
}

void lower_scan(const Site& site) {
  const auto count = std::ssize(site.node.inputs);
  const int64_t scanned = site.node.integer("num_scan_inputs", 0);
  if (site.opset() < 9 || scanned <= 0 || scanned > count)
    fail("only the form of opset 9 is supported");
  const int64_t carried = count - scanned;
  const Body& body =
      body_of(site, "body", count, std::max<size_t>(carried, site.node.outputs.size()));
  const auto entry = [&](const std::string& attribute, size_t index) {
    const Shape values = site.node.get(attribute, Shape());
    return index < values.size() ? values[index] : 0;
  };
  for (size_t i = 0; i < site.node.outputs.size(); ++i)
    if (entry("scan_output_axes", i) != 0) fail("outputs can be stacked only along the first axis");
  const auto axis = [&](int64_t i) { return site.axis(entry("scan_input_axes", i), carried + i); };
  Values sequences = inputs_between(site, carried, count);
  for (int64_t i = 0; i < scanned; ++i)
    if (entry("scan_input_directions", i) != 0) sequences[i] = reversed(sequences[i], axis(i));
  const auto step = [&](const Values& arguments) {
    Values inputs(arguments.begin() + 2, arguments.end());
    for (int64_t i = 0; i < scanned; ++i)
      inputs.push_back(gather(sequences[i], arguments[0], axis(i)));
    Values outputs = site.lowerer.lower(body, inputs);
    outputs.insert(outputs.begin(), arguments[1]);
    return outputs;
  };
  const Loop loop{.steps = site.size(carried, axis(0)),
                  .carried = inputs_between(site, 0, carried),
                  .body = step,
                  .empty_shapes = empty_shapes(site, body, carried),
                  .makes_a_step = site.known_size(carried, axis(0)) > 0};
  Values results = lower(loop, site.lowerer);
  for (size_t i = carried; i < results.size(); ++i)
    if (entry("scan_output_directions", i - carried) != 0) results[i] = reversed(results[i], 0);
  give_out(site, results);
}

}  // namespace snugfit::mnn
