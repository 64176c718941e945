#include "formats/coreml/lift/function.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/lift/lifter.h"
#include "formats/coreml/package.h"
#include "formats/coreml/pipeline.h"
#include "model/state_record.h"

namespace snugfit::coreml {
namespace {

class Reader {
 public:
  Reader(const Package& package, const pb::Model& model, GraphBuilder& builder)
      : package_(package), index_(model.program()), builder_(builder) {
    const std::vector<pb::Model*> programs = programs_in(*package.spec);
    for (size_t i = 0; i < package.constants.size(); ++i)
      if (const ConstantOps& ops = package.constant_ops[i]; programs[ops.program] == &model)
        for (const size_t place : ops.places) listed_[index_.operations()[place]] = i;
  }

  Function read(const pb::Function& function) {
    Function result;
    std::vector<Var> inputs;
    for (const pb::NamedType& input : function.inputs())
      result.inputs[input.name()] = inputs.emplace_back(declare(input));
    const pb::Block& source = function.blocks(0).value();
    for (const std::string& name : source.outputs()) ports_.push_back(builder_.fresh(name));
    Block& block = result.block = read_block(source);
    block.inputs = inputs;
    for (int i = 0; i < source.outputs_size(); ++i) {
      block.outputs[i] = copy(block, block.outputs[i], ports_[i]);
      result.outputs[source.outputs(i)] = block.outputs[i];
    }
    std::erase_if(block.outputs, [](const Var& output) { return output.dtype == DType::String; });
    const std::vector<State> recorded = recorded_states(package_.metadata);
    for (const pb::NamedType& input : function.inputs()) {
      const auto written = states_.find(vars_.at(&input).name);
      if (written == states_.end()) continue;
      const auto known = std::ranges::find(recorded, input.name(), &State::input);
      const std::string output =
          builder_.fresh(known != recorded.end() ? known->output : "out_" + input.name());
      block.outputs.push_back(copy(block, written->second, output));
      builder_.graph().states.push_back({written->first, output});
    }
    return result;
  }

 private:
  static Var copy(Block& block, const Var& value, const std::string& name) {
    Var output{name, value.dtype, value.shape};
    if (value.name != name && value.dtype != DType::String)
      block.ops.push_back({"identity", {{"x", {value}}}, {}, {output}});
    return output;
  }

  Var declare(const pb::NamedType& declared, bool takes_port = false) {
    Var var = var_of(declared.name(), declared.type()).value_or(Var{{}, DType::String});
    const bool is_port = takes_port && std::ranges::count(ports_, declared.name()) > 0 &&
                         taken_ports_.insert(declared.name()).second;
    var.name = is_port ? declared.name() : builder_.fresh(declared.name());
    scope_[declared.name()] = &declared;
    return vars_[&declared] = var;
  }

  Var add_constant(const std::string& name, const Tensor& value) {
    return {builder_.constant(name, value), value.dtype(), value.shape()};
  }

  /// Constants are read when they are first used, since most only feed other constants.
  Var value_of(const Definition& definition) {
    if (const auto found = vars_.find(definition.declared); found != vars_.end())
      return found->second;
    const auto listed = listed_.find(definition.op);
    if (listed == listed_.end())
      return vars_[definition.declared] = add_constant(
                 definition.declared->name(), constant_value(definition, index_, package_.blobs));
    const auto [shared, is_new] = shared_.try_emplace(listed->second);
    const Constant& constant = package_.constants[listed->second];
    if (is_new) shared->second = add_constant(constant.name, constant.values);
    return shared->second;
  }

  static bool is_text(const pb::Value* value) {
    return value != nullptr && value->immediate().tensor().has_strings();
  }

  Op read_op(const pb::Operation& source, int depth) {
    Op op{source.type()};
    for (const pb::Input& input : source.inputs()) {
      if (source.type() == "classify" && input.key() == "classes") continue;
      if (const pb::Value* value = index_.constant_operand(source, input.key()); is_text(value)) {
        op.texts[input.key()] = string_of(*value);
        continue;
      }
      for (const pb::Binding& binding : input.value().bindings())
        op.inputs[input.key()].push_back(
            binding.has_value()
                ? add_constant(input.key(), tensor_of(binding.value(), package_.blobs))
                : value_of(index_.source(binding)));
    }
    for (const pb::Block& inner : source.blocks()) {
      const auto outer = scope_;
      op.blocks.push_back(read_block(inner, depth + 1));
      scope_ = outer;
    }
    for (const pb::NamedType& output : source.outputs())
      op.outputs.push_back(declare(output, depth == 0));
    return op;
  }

  static const Var& operand(const Op& op, std::string_view key) {
    const auto found = op.inputs.find(key);
    if (found == op.inputs.end()) fail("a {} op lacks its \"{}\"", op.type, key);
    return found->second.front();
  }

  /// A Graph has no ops for states or classifiers, so theirs become copies.
  void add_op(const pb::Operation& source, int depth, Block& block) {
    Op op = read_op(source, depth);
    if (op.type == "write_state" && depth == 0) {
      states_[operand(op, "input").name] = operand(op, "data");
    } else if (op.type == "read_state" && op.outputs.size() == 1) {
      const Var& state = operand(op, "input");
      copy(block, states_.contains(state.name) ? states_.at(state.name) : state,
           op.outputs[0].name);
    } else if (op.type == "classify" && op.outputs.size() == 2) {
      // The scores stand in for the dictionary, in the order of the classes. The label is left out.
      vars_[&source.outputs(0)].dtype = DType::String;
      vars_[&source.outputs(1)] = copy(block, operand(op, "probabilities"), op.outputs[1].name);
    } else {
      block.ops.push_back(std::move(op));
    }
  }

  Block read_block(const pb::Block& source, int depth = 0) {
    Block block;
    for (const pb::NamedType& input : source.inputs()) block.inputs.push_back(declare(input));
    for (const pb::Operation& op : source.operations()) {
      if (!is_constant(op)) {
        add_op(op, depth, block);
        continue;
      }
      for (int i = 0; i < op.outputs_size(); ++i) {
        const Definition& output = index_.output(op, i);
        if (!output.is_block_output) continue;
        vars_[output.declared] = value_of(output);
        scope_[output.declared->name()] = output.declared;
      }
    }
    for (const std::string& name : source.outputs())
      block.outputs.push_back(vars_.at(scope_.at(name)));
    return block;
  }

  const Package& package_;
  const ProgramIndex index_;
  GraphBuilder& builder_;
  std::unordered_map<const pb::Operation*, size_t> listed_;
  std::unordered_map<size_t, Var> shared_;
  std::unordered_map<const pb::NamedType*, Var> vars_;
  std::unordered_map<std::string, const pb::NamedType*> scope_;
  std::unordered_map<std::string, Var> states_;  ///< what was last written to each
  std::vector<std::string> ports_;
  std::unordered_set<std::string> taken_ports_;
};

}  // namespace

Function read_default_function(const Package& package, const pb::Model& model,
                               GraphBuilder& builder) {
  const std::string& chosen = model.description().default_function();
  const std::string name = chosen.empty() ? "main" : chosen;
  for (const auto& function : model.program().functions())
    if (function.key() == name) return Reader(package, model, builder).read(function.value());
  fail("has no function \"{}\"", name);
}

Graph Package::lift() const { return lift_package(*this); }

}  // namespace snugfit::coreml
