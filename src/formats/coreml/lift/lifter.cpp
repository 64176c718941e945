#include "formats/coreml/lift/lifter.h"

#include <algorithm>
#include <tuple>

#include "formats/coreml/lift/join_stages.h"
#include "formats/coreml/lift/table.h"
#include "formats/coreml/package.h"
#include "formats/coreml/states.h"
#include "graph/passes/passes.h"

namespace snugfit::coreml {

Graph lift_package(const Package& package) {
  Graph graph;
  Lifter lifter(graph);
  graph.main = lifter.lift_block(package.spec->has_program()
                                     ? read_default_function(package, *package.spec, lifter).block
                                     : join_stages(package, lifter));
  graph.metadata = package.metadata;
  lifter.require_all_lifted();
  restore_states(graph);
  // Flexible sizes get names, by which --shape can fix or bound them.
  for (const std::string& input : graph.main.inputs)
    for (int axis = 0; Dim& dim : *graph.types.at(input).dims)
      if (++axis; !dim.is_known()) dim.symbol = fmt::format("{}_{}", input, axis - 1);
  remove_dead_code(graph);
  check_graph(graph);
  return graph;
}

Body Lifter::lift_block(const Block& block) {
  const auto outer = std::tuple(op_, onnx_op_, working_type_, first_node_, prefix);
  std::vector<Node> outer_nodes = std::exchange(nodes, {});
  Body body;
  for (const Var& input : block.inputs) {
    body.inputs.push_back(input.name);
    graph().types[input.name] = ValueType::of(input.dtype, input.shape);
  }
  for (const Op& op : block.ops) {
    try {
      try {
        lift_op(op);
      } catch (const std::out_of_range&) {
        fail("its parameters do not suit one another");
      }
    } catch (const Error& error) {
      refusals_.add(op.type,
                    fmt::format("{} \"{}\"", op.type, op.outputs.empty() ? "" : op.outputs[0].name),
                    error.what());
    }
  }
  const bool is_nested = std::get<0>(outer) != nullptr;
  for (const Var& output : block.outputs) {
    // A nested body may return nothing from around it, and nothing twice.
    body.outputs.push_back(is_nested ? add("Identity", {output.name}) : output.name);
    graph().types[body.outputs.back()] = ValueType::of(output.dtype, output.shape);
  }
  body.nodes = std::exchange(nodes, std::move(outer_nodes));
  std::tie(op_, onnx_op_, working_type_, first_node_, prefix) = outer;
  return body;
}

void Lifter::lift_op(const Op& op) {
  const LiftingRow* row = find_lifting(op.type);
  if (row == nullptr) fail("is not supported");
  if (op.outputs.empty() || std::ranges::count(op.outputs, DType::String, &Var::dtype) > 0)
    fail("has a result that is no tensor of numbers");
  op_ = &op;
  onnx_op_ = row->onnx_ops.substr(0, row->onnx_ops.find(' '));
  first_node_ = nodes.size();
  prefix = result().name;
  working_type_ = !is_float(result().dtype) && has("x") ? var("x").dtype : result().dtype;
  if (row->rounding == Rounding::Once && is_float(working_type_)) working_type_ = DType::Float32;
  if (const std::string value = row->lift(*this); !value.empty()) define(0, value);
}

void Lifter::require_all_lifted() const {
  refusals_.throw_if_any("has ops that cannot be run or converted");
}

void Lifter::define(size_t output, const std::string& value, bool converts) {
  const Var& declared = op_->outputs.at(output);
  if (converts || (is_float(declared.dtype) && declared.dtype != working_type_))
    cast(value, declared.dtype);
  else if (nodes.size() == first_node_ || nodes.back().outputs != std::vector{value})
    add("Identity", {value});
  name_last_output(declared.name);
  nodes.back().name = declared.name;
  graph().types[declared.name] = ValueType::of(declared.dtype, declared.shape);
}

const std::vector<Var>& Lifter::all(std::string_view key) const {
  const auto found = op_->inputs.find(key);
  if (found == op_->inputs.end()) fail("lacks its \"{}\"", key);
  return found->second;
}

std::string Lifter::working(const Var& value) {
  const bool differs =
      is_float(value.dtype) && is_float(working_type_) && value.dtype != working_type_;
  return differs ? cast(value.name, working_type_) : value.name;
}

std::string Lifter::in_int64(std::string_view key) {
  const std::string& name = var(key).name;
  const Tensor* known = graph().constant(name);
  return known != nullptr ? constant(name + "/int64", snugfit::cast(*known, DType::Int64))
                          : cast(name, DType::Int64);
}

const Tensor& Lifter::fixed(std::string_view key) const {
  const Tensor* tensor = graph().constant(var(key).name);
  if (tensor == nullptr) fail("its \"{}\" is not a constant", key);
  return *tensor;
}

Shape Lifter::list(std::string_view key, std::optional<Shape> otherwise) const {
  return !has(key) && otherwise ? *std::move(otherwise) : to_integers(fixed(key));
}

int64_t Lifter::integer(std::string_view key, std::optional<int64_t> otherwise) const {
  return !has(key) && otherwise ? *otherwise : list(key).at(0);
}

float Lifter::real(std::string_view key, std::optional<float> otherwise) const {
  return !has(key) && otherwise ? *otherwise : to_floats(fixed(key)).at(0);
}

std::string Lifter::text(std::string_view key, const char* otherwise) const {
  const auto found = op_->texts.find(key);
  return found != op_->texts.end() ? found->second : otherwise;
}

int64_t Lifter::axis_of(std::string_view operand, std::optional<int64_t> otherwise) const {
  return axis_within(integer("axis", otherwise), var(operand).rank());
}

std::string Lifter::sizes_of(const std::string& value, int64_t first, int64_t end) {
  return add("Shape", {value}, {{"start", first}, {"end", end}});
}

std::string Lifter::slice(const std::string& value, int64_t axis, int64_t begin, int64_t end,
                          int64_t step) {
  return add("Slice",
             {value, integers({begin}), integers({end}), integers({axis}), integers({step})});
}

std::string Lifter::unsqueeze(const std::string& value, const Shape& axes) {
  return axes.empty() ? value : add_with_axes("Unsqueeze", value, axes);
}

std::string Lifter::along(const std::string& vector, int64_t axis, int rank) {
  Shape shape(rank - axis_within(axis, rank), 1);
  shape[0] = -1;
  return add("Reshape", {vector, integers(shape)});
}

std::vector<std::string> Lifter::add_several(std::string op, std::vector<std::string> inputs,
                                             size_t outputs, Attributes attributes) {
  add(std::move(op), std::move(inputs), std::move(attributes));
  while (nodes.back().outputs.size() < outputs)
    nodes.back().outputs.push_back(fresh(prefix + "/part"));
  return nodes.back().outputs;
}

}  // namespace snugfit::coreml
