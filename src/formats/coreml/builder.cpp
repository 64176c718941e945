#include "formats/coreml/builder.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace snugfit::coreml {
namespace {

bool is_keyword(std::string_view name) {
  static constexpr auto kKeywords = std::to_array<std::string_view>(
      {"any",    "bool",   "dict",  "false", "func",  "list",   "program", "state",
       "string", "tensor", "true",  "tuple", "bf16",  "fp16",   "fp32",    "fp64",
       "int8",   "int16",  "int32", "int64", "uint8", "uint16", "uint32",  "uint64"});
  return std::ranges::count(kKeywords, name) > 0;
}

}  // namespace

Names::Names(pb::Program& program) {
  for (const auto& function : program.functions())
    for (const pb::NamedType& input : function.value().inputs()) used_.insert(input.name());
  for_each_block(program, [&](pb::Block& block) {
    for (const pb::NamedType& input : block.inputs()) used_.insert(input.name());
    for (const pb::Operation& op : block.operations())
      for (const pb::NamedType& output : op.outputs()) used_.insert(output.name());
  });
}

std::string Names::fresh(std::string_view wanted) {
  std::string base(wanted);
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  for (char& c : base)
    if (!is_digit(c) && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) c = '_';
  if (base.empty() || is_digit(base[0]) || is_keyword(base)) base = "var_" + base;
  std::string name = base;
  while (!used_.insert(name).second) name = fmt::format("{}_{}", base, ++next_suffix_[base]);
  return name;
}

void add_output(pb::Operation& op, const Var& var) {
  pb::NamedType& output = *op.add_outputs();
  output.set_name(var.name);
  set_type(*output.mutable_type(), var.dtype, var.shape);
  if (find_attribute(op, "name") == nullptr) set_string(add_attribute(op, "name"), var.name);
}

pb::Operation& Builder::append_const(const Var& var) {
  pb::Operation& op = *block_.add_operations();
  op.set_type("const");
  add_output(op, var);
  return op;
}

Var Builder::constant(std::string_view name, const Tensor& value) {
  Var var{names_.fresh(name), value.dtype(), value.shape()};
  set_tensor(add_attribute(append_const(var), "val"), value, version_, blobs_);
  return var;
}

Var Builder::constant(std::string_view name, const std::string& text) {
  Var var{names_.fresh(name), DType::String, {}};
  set_string(add_attribute(append_const(var), "val"), text);
  return var;
}

void Builder::bind(pb::Operation& op, const std::string& key, const Operand& operand) {
  if (const auto* var = std::get_if<Var>(&operand)) {
    add_binding(op, key).set_name(var->name);
  } else if (const auto* vars = std::get_if<std::vector<Var>>(&operand)) {
    for (const Var& each : *vars) add_binding(op, key).set_name(each.name);
  } else if (const auto* tensor = std::get_if<Tensor>(&operand)) {
    add_binding(op, key).set_name(constant(key, *tensor).name);
  } else {
    add_binding(op, key).set_name(constant(key, std::get<std::string>(operand)).name);
  }
}

std::vector<Var> Builder::op(std::string_view type, const Parameters& parameters,
                             std::vector<Var> outputs) {
  pb::Operation op;
  op.set_type(type);
  for (const auto& [key, operand] : parameters) bind(op, key, operand);
  for (Var& output : outputs) {
    output.name = names_.fresh(output.name);
    add_output(op, output);
  }
  *block_.add_operations() = std::move(op);
  return outputs;
}

void edit_block(pb::Block& block, const std::function<bool(pb::Operation&)>& edit) {
  // The arena owns the ops, so they keep their addresses, which indexes of the program hold.
  expect(block.GetArena() != nullptr, "a block on an arena");
  auto& operations = *block.mutable_operations();
  std::vector<pb::Operation*> ops(operations.size());
  operations.UnsafeArenaExtractSubrange(0, operations.size(), ops.data());
  for (pb::Operation* op : ops)
    if (edit(*op)) operations.UnsafeArenaAddAllocated(op);
}

}  // namespace snugfit::coreml
