#include "formats/coreml/program_index.h"

#include "base/cast.h"
#include "base/error.h"
#include "base/limits.h"

namespace snugfit::coreml {

ProgramIndex::ProgramIndex(const pb::Program& program) {
  for (const auto& function : program.functions()) {
    for (const auto& block : function.value().blocks()) {
      Scope scope;
      for (const pb::NamedType& input : function.value().inputs()) define(input, scope);
      add_block(block.value(), scope);
    }
  }
}

Definition& ProgramIndex::define(const pb::NamedType& declared, Scope& scope) {
  Definition& definition = definitions_.emplace_back(Definition{.declared = &declared});
  by_declaration_[&declared] = scope[declared.name()] = &definition;
  return definition;
}

void ProgramIndex::add_block(const pb::Block& block, Scope& scope) {
  std::vector<std::pair<std::string_view, Definition*>> hidden;  // what our names stood for outside
  const auto define_here = [&](const pb::NamedType& declared) -> Definition& {
    hidden.emplace_back(declared.name(), scope[declared.name()]);
    return define(declared, scope);
  };
  const auto find = [&](const std::string& name) -> Definition& {
    const auto found = scope.find(name);
    if (found == scope.end() || found->second == nullptr)
      fail("its program uses \"{}\" before defining it", name);
    return *found->second;
  };
  for (const pb::NamedType& input : block.inputs()) define_here(input);
  for (const pb::Operation& op : block.operations()) {
    operations_.push_back(&op);
    limits::require_at_most(limits::kTensors, operations_.size(), "ops");
    for (const pb::Input& input : op.inputs()) {
      for (const pb::Binding& binding : input.value().bindings()) {
        if (binding.has_value()) continue;
        Definition& source = find(binding.name());
        source.uses.push_back({&op, input.key()});
        sources_[&binding] = &source;
      }
    }
    for (const pb::Block& inner : op.blocks()) add_block(inner, scope);
    for (int i = 0; i < op.outputs_size(); ++i) {
      Definition& definition = define_here(op.outputs(i));
      definition.op = &op;
      definition.output_index = i;
    }
  }
  for (const std::string& name : block.outputs()) find(name).is_block_output = true;
  for (; !hidden.empty(); hidden.pop_back()) scope[hidden.back().first] = hidden.back().second;
}

const Definition& ProgramIndex::output(const pb::Operation& op, int index) const {
  if (index >= op.outputs_size()) fail("a {} op lacks an output", op.type());
  return *by_declaration_.at(&op.outputs(index));
}

const pb::Value* ProgramIndex::constant_operand(const pb::Operation& op,
                                                std::string_view key) const {
  const pb::Binding* binding = find_binding(op, key);
  if (binding == nullptr) return find_attribute(op, key);
  if (binding->has_value()) return &binding->value();
  const pb::Operation* producer = source(*binding).op;
  return producer != nullptr && producer->type() == "const" ? find_attribute(*producer, "val")
                                                            : nullptr;
}

Var ProgramIndex::operand(const pb::Operation& op, std::string_view key) const {
  std::optional<Var> var;
  if (const pb::Binding* binding = find_binding(op, key))
    var = var_of(binding->name(), binding->has_value() ? binding->value().type()
                                                       : source(*binding).declared->type());
  if (!var) fail("a {} op lacks the tensor \"{}\"", op.type(), key);
  return *var;
}

Shape ProgramIndex::integers(const pb::Operation& op, std::string_view key, const Blobs& blobs,
                             Shape otherwise) const {
  const pb::Value* value = constant_operand(op, key);
  return value != nullptr ? to_integers(tensor_of(*value, blobs)) : std::move(otherwise);
}

}  // namespace snugfit::coreml
