#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/lift/table.h"

namespace snugfit::coreml {
namespace {

void define_all(Lifter& to, const std::vector<std::string>& values) {
  // They have their declared types already, whatever the first one's is.
  for (size_t i = 0; i < values.size(); ++i) to.define(i, values[i], /*converts=*/true);
}

/// A copy of a block whose values have other names, and which reads `arguments` for its inputs.
Block called_with(Lifter& to, Block block, const std::vector<std::string>& arguments) {
  std::map<std::string, std::string> names;
  for (size_t i = 0; i < arguments.size(); ++i) names[block.inputs.at(i).name] = arguments[i];
  block.inputs.clear();
  const auto read = [&](Var& var) {
    if (const auto found = names.find(var.name); found != names.end()) var.name = found->second;
  };
  for (Op& op : block.ops) {
    for (auto& [key, operands] : op.inputs)
      for (Var& operand : operands) read(operand);
    if (!op.blocks.empty()) fail("control flow within a loop's condition is not supported");
    for (Var& output : op.outputs) {
      const std::string fresh = to.fresh(output.name);
      names[std::exchange(output.name, fresh)] = fresh;
    }
  }
  for (Var& output : block.outputs) read(output);
  return block;
}

}  // namespace

std::string lift_cond(Lifter& to) {
  const Op& op = to.op();
  define_all(to, to.add_several("If", {to.in("pred")}, op.outputs.size(),
                                {{"then_branch", to.lift_block(op.blocks.at(0))},
                                 {"else_branch", to.lift_block(op.blocks.at(1))}}));
  return {};
}

std::string lift_while_loop(Lifter& to) {
  // ONNX tests the condition before the loop, and again at the end of its body.
  const Op& op = to.op();
  const auto test = [&](const std::vector<std::string>& values, std::vector<Node>& nodes) {
    const Body body = to.lift_block(called_with(to, op.blocks.at(0), values));
    nodes.insert(nodes.end(), body.nodes.begin(), body.nodes.end());
    return body.outputs.at(0);
  };
  std::vector<std::string> inputs;
  for (const Var& value : to.all("loop_vars")) inputs.push_back(value.name);
  const std::string starts = test(inputs, to.nodes);
  inputs.insert(inputs.begin(), {"", starts});

  Body body = to.lift_block(op.blocks.at(1));
  const std::string goes_on = test(body.outputs, body.nodes);
  body.outputs.insert(body.outputs.begin(), goes_on);
  body.inputs.insert(body.inputs.begin(),
                     {to.fresh(to.prefix + "/trip"), to.fresh(to.prefix + "/goes_on")});
  to.graph().types[body.inputs[0]] = ValueType::of(DType::Int64, {});
  to.graph().types[body.inputs[1]] = ValueType::of(DType::Bool, {});
  define_all(to, to.add_several("Loop", inputs, op.outputs.size(), {{"body", std::move(body)}}));
  return {};
}

}  // namespace snugfit::coreml
