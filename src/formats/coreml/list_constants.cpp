#include "formats/coreml/list_constants.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/pipeline.h"
#include "model/numbered_names.h"

namespace snugfit::coreml {
namespace {

struct Consumer {
  Role role = Role::Other;
  int out_axis = 0;
  int in_axis = 1;
};

struct TakenNames {
  std::set<std::string> all;
  std::unordered_map<std::string, int> repeats;
};

class Lister {
 public:
  Lister(Package& package, size_t program, const pb::Model& model, TakenNames& names)
      : package_(package), program_(program), index_(model.program()), names_(names) {}

  void run() {
    const size_t first = package_.constants.size();
    const auto& ops = index_.operations();
    for (size_t place = 0; place < ops.size(); ++place)
      if (is_listed(*ops[place])) add(*ops[place], place);
    for (size_t i = first; i < package_.constants.size(); ++i) {
      Constant& constant = package_.constants[i];
      const pb::Operation& op = *ops[package_.constant_ops[i].places.front()];
      if (is_constexpr(op))
        constant.compression = describe_compression(op, constant.layout, index_, package_.blobs);
      if (!constant.is_weight() && is_float_matrix(constant.values))
        constant.why_not_weight = index_.output(op).is_block_output
                                      ? "an output, which Core ML cannot hold compressed"
                                      : "no matrix product, convolution or look-up consumes it";
    }
  }

 private:
  /// Small immediates are parameters of ops, and the inner links of a chain belong to its end.
  bool is_listed(const pb::Operation& op) const {
    if (!is_constant(op) || op.outputs_size() != 1 || !op.outputs(0).type().has_tensor())
      return false;
    const Definition& output = index_.output(op);
    if (!output.is_block_output && !output.uses.empty() &&
        std::ranges::all_of(output.uses, [](const Use& use) { return is_constexpr(*use.op); }))
      return false;
    if (is_constexpr(op)) return true;
    const pb::Value* value = find_attribute(op, "val");
    const Var var = output_of(op);
    return value != nullptr &&
           (value->has_blob() || (is_float(var.dtype) && var.shape.size() >= 2));
  }

  /// Equal for ops that yield the same values from the same stored bytes.
  std::string identity(const pb::Operation& op) const {
    std::string text = op.outputs(0).type().SerializeAsString();
    for (const pb::Operation* link : constexpr_chain(op, index_)) {
      text += link->type();
      for (const auto& [key, value] : stored_operands(*link, index_))
        text += key + value->SerializeAsString();
    }
    return text;
  }

  int64_t stored_bytes(const pb::Operation& op) const {
    int64_t bytes = 0;
    for (const pb::Operation* link : constexpr_chain(op, index_))
      for (const auto& [key, value] : stored_operands(*link, index_))
        if (key != "shape" && !key.ends_with("axis"))
          bytes += tensor_of(*value, package_.blobs).size_bytes();
    return bytes;
  }

  void add(const pb::Operation& op, size_t place) {
    const Definition& output = index_.output(op);
    const std::string& name = output.declared->name();
    const bool pinned =
        output.is_block_output ||
        std::ranges::any_of(output.uses, [](const Use& use) { return is_constexpr(*use.op); });
    const auto [known, is_new] =
        by_identity_.try_emplace((pinned ? "p" : "w") + identity(op), package_.constants.size());
    if (is_new) {
      package_.constants.push_back({.name = unique(name),
                                    .values = constant_value(output, index_, package_.blobs),
                                    .stored_bytes = stored_bytes(op)});
      package_.constant_ops.push_back({program_});
    }
    Constant& constant = package_.constants[known->second];
    if (!is_new && names_.all.insert(name).second) constant.aliases.push_back(name);
    package_.constant_ops[known->second].places.push_back(place);
    if (pinned || !is_float_matrix(constant.values)) return;
    if (!constant.layout) constant.layout = Layout(constant.values.shape(), -2, -1);
    std::vector<int> axes(constant.values.rank());
    std::iota(axes.begin(), axes.end(), 0);
    add_consumers(output, axes, constant, 0);
  }

  /// Functions and stages may use one name for different values.
  std::string unique(const std::string& name) {
    std::string candidate = name;
    while (!names_.all.insert(candidate).second)
      candidate = numbered_name(name, fmt::to_string(++names_.repeats[name] + 1));
    return candidate;
  }

  /// `axes` maps those of `value` to the constant's, which a transpose may have reordered.
  void add_consumers(const Definition& value, const std::vector<int>& axes, Constant& constant,
                     int depth) const {
    constexpr int kLongestDetour = 4;
    const int rank = static_cast<int>(axes.size());
    for (const Use& use : value.uses) {
      const std::string& type = use.op->type();
      if (const Consumer consumer = consumer_of(use, rank); consumer.role != Role::Other) {
        constant.add_consumer(consumer.role, axes[consumer.out_axis], axes[consumer.in_axis]);
      } else if (depth < kLongestDetour && use.parameter == "x" &&
                 (type == "cast" || type == "identity" || type == "transpose")) {
        std::vector<int> moved;
        for (const int64_t axis : index_.integers(*use.op, "perm", package_.blobs))
          if (axis >= -rank && axis < rank) moved.push_back(axes[(axis + rank) % rank]);
        add_consumers(index_.output(*use.op),
                      std::ranges::is_permutation(moved, axes) ? moved : axes, constant, depth + 1);
      }
    }
  }

  Consumer consumer_of(const Use& use, int rank) const {
    const std::string& type = use.op->type();
    if (use.parameter == "weight") {
      if (type == "linear") return {Role::Product};
      if (type == "conv") return {Role::Convolution};
      // A depthwise one has its channels on the first axis alone.
      if (type == "conv_transpose") {
        const Shape shape = index_.operand(*use.op, "weight").shape;
        return shape.size() > 1 && shape[1] == 1 ? Consumer{Role::TransposedConvolution}
                                                 : Consumer{Role::TransposedConvolution, 1, 0};
      }
    }
    if (type == "matmul" && (use.parameter == "x" || use.parameter == "y")) {
      const bool left = use.parameter == "x";
      const bool transposed = index_.integers(*use.op, left ? "transpose_x" : "transpose_y",
                                              package_.blobs) == Shape{1};
      return left != transposed ? Consumer{Role::Product, rank - 2, rank - 1}
                                : Consumer{Role::Product, rank - 1, rank - 2};
    }
    if ((type == "lstm" || type == "gru" || type == "rnn") && use.parameter.starts_with("weight_"))
      return {Role::Recurrent};
    if (type == "gather" && use.parameter == "x") return {Role::Table};
    if (type == "einsum") return {Role::Product};
    return {};
  }

  Package& package_;
  size_t program_;
  ProgramIndex index_;
  std::unordered_map<std::string, size_t> by_identity_;
  TakenNames& names_;
};

}  // namespace

void list_constants(Package& package) {
  const std::vector<pb::Model*> programs = programs_in(*package.spec);
  TakenNames names;
  for (size_t i = 0; i < programs.size(); ++i) Lister(package, i, *programs[i], names).run();
}

}  // namespace snugfit::coreml
