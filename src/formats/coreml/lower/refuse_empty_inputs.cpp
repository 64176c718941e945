#include "formats/coreml/lower/refuse_empty_inputs.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "formats/coreml/program_index.h"

namespace snugfit::coreml {
namespace {

bool is_flexible(const pb::NamedType& declared) {
  const std::optional<Var> var = var_of(declared.name(), declared.type());
  return var && unknown_sizes(var->shape) > 0;
}

/// Follows the flexible values that are computed from one input.
class Follower {
 public:
  Follower(const ProgramIndex& index, const std::string& input, bool is_range)
      : index_(index), is_range_(is_range), reached_{input} {}

  /// Null if no op minds that the input is empty.
  const pb::Operation* first_failure() {
    for (const pb::Operation* op : index_.operations()) {
      if (minds(*op)) return op;
      if (!passes_on(*op)) continue;
      for (const pb::NamedType& output : op->outputs())
        if (is_flexible(output)) reached_.insert(output.name());
      for (const pb::Block& block : op->blocks())
        for (const pb::NamedType& input : block.inputs())
          if (is_flexible(input)) reached_.insert(input.name());
    }
    return nullptr;
  }

 private:
  bool is_reached(const pb::Binding& binding) const { return reached_.contains(binding.name()); }

  bool minds(const pb::Operation& op) const {
    const pb::Binding* x = find_binding(op, "x");
    if (x == nullptr || !is_reached(*x)) return false;
    return op.type().starts_with("slice") ||
           (op.type() == "reshape" && index_.constant_operand(op, "shape") == nullptr);
  }

  /// A listed shape is compiled on its own, so there a cache is no longer empty once it has grown.
  bool passes_on(const pb::Operation& op) const {
    if (op.type() == "cond") return true;  // its blocks read what they like
    const auto reached = [&](const pb::Binding& binding) { return is_reached(binding); };
    const bool needs_all = op.type() == "concat" && !is_range_;
    return std::ranges::any_of(op.inputs(), [&](const pb::Input& input) {
      const auto& bindings = input.value().bindings();
      return needs_all ? std::ranges::all_of(bindings, reached)
                       : std::ranges::any_of(bindings, reached);
    });
  }

  const ProgramIndex& index_;
  bool is_range_;
  std::unordered_set<std::string> reached_;
};

}  // namespace

void refuse_empty_inputs(const pb::Model& model) {
  for (const pb::Feature& input : model.description().inputs()) {
    const pb::ArrayFeature& array = input.type().array();
    const bool starts_at_zero = std::ranges::any_of(array.ranged().ranges(), [](const auto& range) {
      return range.lower() == 0 && range.upper() > 0;
    });
    const bool lists_zero = std::ranges::any_of(array.enumerated().shapes(), [](const auto& shape) {
      return std::ranges::count(shape.sizes(), 0) > 0;
    });
    if (!starts_at_zero && !lists_zero) continue;
    const ProgramIndex index(model.program());
    if (const pb::Operation* op = Follower(index, input.name(), starts_at_zero).first_failure())
      fail(
          "--shape lets a size of the input \"{}\" be 0, and Core ML's {} (\"{}\") then fails; "
          "start "
          "that size at 1, and mask the extra element or export the size 0 as a package of its own",
          input.name(), op->type(), op->outputs(0).name());
  }
}

}  // namespace snugfit::coreml
