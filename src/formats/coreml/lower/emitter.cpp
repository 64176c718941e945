#include "formats/coreml/lower/emitter.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "formats/coreml/builder.h"
#include "formats/coreml/package.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr int64_t kMostSharedElements = 10;

void remove_unneeded_ops(pb::Block& block, std::unordered_set<std::string>& needed) {
  needed.insert(block.outputs().begin(), block.outputs().end());
  std::unordered_set<const pb::Operation*> kept;
  for (pb::Operation& op : *block.mutable_operations() | std::views::reverse) {
    if (op.type() != "write_state" && std::ranges::none_of(op.outputs(), [&](const auto& o) {
          return needed.contains(o.name());
        }))
      continue;
    kept.insert(&op);
    for (pb::Block& inner : *op.mutable_blocks()) remove_unneeded_ops(inner, needed);
    for (const pb::Input& input : op.inputs())
      for (const pb::Binding& binding : input.value().bindings()) needed.insert(binding.name());
  }
  edit_block(block, [&](pb::Operation& op) { return kept.contains(&op); });
}

void rename_values(pb::Block& block, const std::unordered_map<std::string, std::string>& names) {
  const auto rename = [&](std::string& name) {
    if (const auto found = names.find(name); found != names.end()) name = found->second;
  };
  for (std::string& name : *block.mutable_outputs()) rename(name);
  for (pb::Operation& op : *block.mutable_operations()) {
    for (pb::Input& input : *op.mutable_inputs())
      for (pb::Binding& binding : *input.mutable_value()->mutable_bindings())
        rename(*binding.mutable_name());
    if (op.type() == "const" || op.outputs().empty()) continue;
    for (pb::NamedType& output : *op.mutable_outputs()) rename(*output.mutable_name());
    op.clear_attributes();
    set_string(add_attribute(op, "name"), op.outputs(0).name());
  }
}

}  // namespace

struct Emitter::State {
  struct Result {
    pb::NamedType* declared;
    const pb::Block* block;
  };

  Builder builder(pb::Block* into) { return {*into, names, package.blobs, package.version}; }

  Package& package;
  pb::Function* function = nullptr;
  pb::Block* outermost = nullptr;
  pb::Block* current = nullptr;
  Names names;
  std::unordered_map<std::string, Var> shared;
  std::unordered_map<std::string, Tensor> constants;
  std::unordered_map<std::string, Result> results;
  std::unordered_map<std::string, std::string> final_names;
};

struct Emitter::Nested {
  pb::Block* block;
  std::vector<Var> outputs;
};

Emitter::Emitter(Package& package) : state_(new State{package}) {
  package.spec->set_specification_version(package.version);
  pb::Program& program = *package.spec->mutable_program();
  program.set_version(1);
  auto& entry = *program.add_functions();
  entry.set_key("main");
  state_->function = entry.mutable_value();
  state_->function->set_opset(opset_name(package.version));
  auto& block = *state_->function->add_blocks();
  block.set_key(opset_name(package.version));
  state_->current = state_->outermost = block.mutable_value();
}

Emitter::~Emitter() = default;

std::string Emitter::fresh(std::string_view wanted) { return state_->names.fresh(wanted); }

void Emitter::add_input(const Var& var) {
  pb::NamedType& input = *state_->function->add_inputs();
  input.set_name(var.name);
  set_type(*input.mutable_type(), var.dtype, var.shape);
}

Var Emitter::read_state(const Var& state) {
  pb::NamedType& input = *state_->function->add_inputs();
  input.set_name(state.name);
  set_type(*input.mutable_type()->mutable_state()->mutable_wrapped(), state.dtype, state.shape);
  return op("read_state", {{"input", state}}, state.dtype, state.shape);
}

void Emitter::write_states(const std::vector<std::pair<Var, Var>>& values) {
  for (const auto& [state, value] : values) {
    pb::Block* const block = state_->outermost;
    state_->builder(block).op("write_state", {{"input", state}, {"data", value}},
                              std::vector<Var>());
    set_string(add_attribute(*block->mutable_operations()->rbegin(), "name"),
               fresh(state.name + "_write"));
  }
}

Var Emitter::constant(std::string_view name, const Tensor& value) {
  Var var = state_->builder(state_->outermost).constant(name, value);
  state_->constants.emplace(var.name, value);
  return var;
}

Var Emitter::constant(const Tensor& value) {
  if (value.count() > kMostSharedElements) return constant("constant", value);
  const std::string key = fmt::format("{} {} {}", value.dtype(), shape_text(value.shape()),
                                      text_of(value.bytes().span()));
  const auto [found, is_new] = state_->shared.try_emplace(key);
  if (is_new) found->second = constant("constant", value);
  return found->second;
}

Var Emitter::string_constant(const std::string& text) {
  const auto [found, is_new] = state_->shared.try_emplace("string " + text);
  if (is_new) found->second = state_->builder(state_->outermost).constant("text_" + text, text);
  return found->second;
}

const Tensor* Emitter::known(const Var& var) const {
  const auto found = state_->constants.find(var.name);
  return found == state_->constants.end() ? nullptr : &found->second;
}

Var Emitter::op(std::string_view type, const Parameters& parameters, DType dtype, Shape shape) {
  return op(type, parameters, {Var{{}, dtype, std::move(shape)}})[0];
}

std::vector<Var> Emitter::op(std::string_view type, const Parameters& parameters,
                             std::vector<Var> outputs) {
  Parameters bound = parameters;
  for (auto& [key, operand] : bound) {
    if (const auto* tensor = std::get_if<Tensor>(&operand))
      operand = constant(*tensor);
    else if (const auto* text = std::get_if<std::string>(&operand))
      operand = string_constant(*text);
  }
  for (Var& output : outputs) {
    if (output.rank() > kHighestRank)
      fail("needs a tensor of rank {}, and Core ML stops at {}", output.rank(), kHighestRank);
    output.name = type;
  }
  pb::Block* const block = state_->current;
  outputs = state_->builder(block).op(type, bound, std::move(outputs));
  for (pb::NamedType& output : *block->mutable_operations()->rbegin()->mutable_outputs())
    state_->results.emplace(output.name(), State::Result{&output, block});
  return outputs;
}

/// A block is made before its op, so that the constants that it asks for precede that op.
Emitter::Nested Emitter::nest(const Block& emit, const std::vector<Var>& inputs) {
  Nested nested{google::protobuf::Arena::Create<pb::Block>(state_->current->GetArena())};
  for (const Var& input : inputs) {
    pb::NamedType& declared = *nested.block->add_inputs();
    declared.set_name(input.name);
    set_type(*declared.mutable_type(), input.dtype, input.shape);
  }
  pb::Block* const outer = std::exchange(state_->current, nested.block);
  try {
    nested.outputs = emit(inputs);
    for (const Var& result : nested.outputs)
      nested.block->add_outputs(op("identity", {{"x", result}}, result.dtype, result.shape).name);
  } catch (...) {
    state_->current = outer;
    throw;
  }
  state_->current = outer;
  return nested;
}

void Emitter::attach(const Nested& first, const Nested& second) {
  auto& blocks = *state_->current->mutable_operations()->rbegin()->mutable_blocks();
  blocks.AddAllocated(first.block);
  blocks.AddAllocated(second.block);
}

std::vector<Var> Emitter::cond(const Var& condition, const Block& if_true, const Block& if_false) {
  const Nested first = nest(if_true, {});
  const Nested second = nest(if_false, {});
  std::vector<Var> types = first.outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    const Var& other = second.outputs.at(i);
    if (types[i].dtype != other.dtype || !may_be_equal(types[i].shape, other.shape))
      fail("Core ML needs both branches to give the same types and shapes");
    std::ranges::transform(types[i].shape, other.shape, types[i].shape.begin(), std::ranges::min);
  }
  std::vector<Var> outputs = op("cond", {{"pred", condition}}, types);
  attach(first, second);
  return outputs;
}

std::vector<Var> Emitter::while_loop(const std::vector<Var>& initial, std::vector<Var> types,
                                     const Block& goes_on, const Block& advance) {
  for (Var& type : types) type.name = fresh("carried");
  const Nested test = nest(goes_on, types);
  const Nested body = nest(advance, types);
  std::vector<Var> outputs = op("while_loop", {{"loop_vars", initial}}, types);
  attach(test, body);
  return outputs;
}

void Emitter::refine(Var& var, const Shape& shape) {
  const auto result = state_->results.find(var.name);
  if (result == state_->results.end() || shape.size() != var.shape.size() ||
      result->second.block != state_->current)
    return;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (var.shape[axis] == kUnknownSize) var.shape[axis] = shape[axis];
  set_type(*result->second.declared->mutable_type(), var.dtype, var.shape);
}

void Emitter::suggest_name(const Var& var, std::string_view name) {
  if (state_->results.contains(var.name) && !state_->final_names.contains(var.name))
    state_->final_names[var.name] = fresh(name);
}

void Emitter::add_output(const Var& var, const std::string& name) {
  const bool is_free = state_->results.contains(var.name) &&
                       std::ranges::count(state_->outermost->outputs(), var.name) == 0;
  const Var result = is_free ? var : op("identity", {{"x", var}}, var.dtype, var.shape);
  state_->final_names[result.name] = name;
  state_->outermost->add_outputs(result.name);
}

void Emitter::finish() {
  std::unordered_set<std::string> needed;
  remove_unneeded_ops(*state_->outermost, needed);
  for (const pb::NamedType& input : state_->function->inputs()) {
    if (needed.contains(input.name())) continue;
    const Var var = var_of(input.name(), input.type()).value();
    suggest_name(op("identity", {{"x", var}}, var.dtype, var.shape), var.name + "_unread");
  }
  for_each_block(*state_->package.spec->mutable_program(),
                 [&](pb::Block& block) { rename_values(block, state_->final_names); });
}

}  // namespace snugfit::coreml
