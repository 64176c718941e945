#include "formats/coreml/neural_engine.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string_view>

#include "formats/coreml/pipeline.h"
#include "formats/coreml/program_index.h"

namespace snugfit::coreml {
namespace {

using Visitor = std::function<void(const pb::Operation&, const ProgramIndex&)>;

void for_each_op(const Package& package, const Visitor& visit) {
  for (const pb::Model* model : programs_in(*package.spec)) {
    const ProgramIndex index(model->program());
    for (const pb::Operation* op : index.operations())
      if (op->type() != "const") visit(*op, index);
  }
}

/// The op's results, and those of its operands that are computed at run time.
std::vector<Var> activations_of(const pb::Operation& op, const ProgramIndex& index) {
  std::vector<Var> vars;
  const auto add = [&](const pb::NamedType& declared) {
    if (std::optional<Var> var = var_of(declared.name(), declared.type())) vars.push_back(*var);
  };
  if (is_constant(op)) return vars;
  for (const pb::NamedType& output : op.outputs()) add(output);
  for (const pb::Input& input : op.inputs()) {
    for (const pb::Binding& binding : input.value().bindings()) {
      if (!binding.has_name()) continue;
      const Definition& source = index.source(binding);
      if (source.op == nullptr || !is_constant(*source.op)) add(*source.declared);
    }
  }
  return vars;
}

/// A cast is only where an fp32 part begins or ends, and `shape` reads no values.
bool computes_in_float32(const pb::Operation& op, const ProgramIndex& index) {
  return op.type() != "cast" && op.type() != "shape" && op.blocks().empty() &&
         std::ranges::any_of(activations_of(op, index),
                             [](const Var& var) { return var.dtype == DType::Float32; });
}

bool reshapes_at_run_time(const pb::Operation& op, const ProgramIndex& index) {
  return op.type() == "reshape" && index.constant_operand(op, "shape") == nullptr;
}

/// One scale for each channel varies along one axis, and is as long as that axis.
bool has_blockwise_scales(const pb::Operation& op, const ProgramIndex& index) {
  if (op.type() != "constexpr_blockwise_shift_scale") return false;
  const Shape data = output_of(op).shape;
  const Shape scales = index.operand(op, "scale").shape;
  int varying = 0;
  for (size_t axis = 0; axis < std::min(data.size(), scales.size()); ++axis) {
    if (scales[axis] == 1) continue;
    if (scales[axis] != data[axis] || ++varying > 1) return true;
  }
  return false;
}

bool has_long_axis(const pb::Operation& op, const ProgramIndex& index) {
  constexpr int64_t kLongestAxis = 16384;
  return std::ranges::any_of(activations_of(op, index), [](const Var& var) {
    return !var.shape.empty() && std::ranges::max(var.shape) > kLongestAxis;
  });
}

struct Rule {
  std::string_view reason;
  bool (*applies)(const pb::Operation&, const ProgramIndex&);
};

constexpr auto kRules = std::to_array<Rule>({
    {"fp32 ops", computes_in_float32},
    {"dynamic reshapes", reshapes_at_run_time},
    {"blockwise scales", has_blockwise_scales},
    {"an axis above 16,384", has_long_axis},
});

}  // namespace

std::map<std::string, int64_t> count_ops(const Package& package) {
  std::map<std::string, int64_t> counts;
  for_each_op(package, [&](const pb::Operation& op, const ProgramIndex&) { ++counts[op.type()]; });
  return counts;
}

std::vector<OpGroup> ops_off_neural_engine(const Package& package) {
  constexpr size_t kNamed = 8;
  std::vector<OpGroup> groups;
  for (const Rule& rule : kRules) groups.push_back({std::string(rule.reason)});
  for_each_op(package, [&](const pb::Operation& op, const ProgramIndex& index) {
    for (size_t i = 0; i < kRules.size(); ++i) {
      if (!kRules[i].applies(op, index)) continue;
      ++groups[i].count;
      if (groups[i].names.size() < kNamed)
        groups[i].names.push_back(op.outputs().empty() ? op.type() : op.outputs(0).name());
    }
  });
  std::erase_if(groups, [](const OpGroup& group) { return group.count == 0; });
  return groups;
}

}  // namespace snugfit::coreml
