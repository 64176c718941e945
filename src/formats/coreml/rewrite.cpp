#include "formats/coreml/rewrite.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "formats/coreml/blob_file.h"
#include "formats/coreml/builder.h"
#include "formats/coreml/compressed_form.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/raise_version.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr std::string_view kBlobFileName = "@model_path/weights/weight.bin";

/// An operand whose bytes exist only once its weight is encoded.
struct Pending {
  FormOperand operand;
  std::vector<pb::Value*> values;  ///< one for each op that yields the weight
  std::optional<Slot> slot;        ///< if it is in the blob file
};

class Rewriter {
 public:
  Rewriter(const Package& package, const std::vector<Assignment>& assignments, int version)
      : package_(package),
        assignments_(assignments),
        version_(version),
        blobs_(package.blobs),
        pending_(assignments.size()) {
    *spec_ = *package.spec;
    draft_.minimum_os = minimum_os(version);
    for (const Constant& constant : package.constants)
      draft_.constant_bytes.push_back(constant.stored_bytes);
  }

  Draft run() && {
    replace_constants();
    const bool has_weights = lay_out_blobs();
    add_encoding_tasks();
    for (const auto& [path, bytes] : package_.other_files)
      if (!has_weights || path != blob_path()) draft_.append(draft_.add_file(path), bytes);
    const bool keeps_weights =
        std::ranges::any_of(package_.other_files, [&](const NamedTensor& file) {
          return fs::path(file.name).parent_path() == blob_path().parent_path();
        });
    draft_.append(draft_.add_file("Manifest.json"),
                  manifest_for(package_, has_weights || keeps_weights));
    const Slot slot = draft_.reserve(draft_.add_file(package_.spec_path),
                                     static_cast<int64_t>(spec_->ByteSizeLong()));
    draft_.add_last_step([spec = spec_, slot](const Sink& sink) {
      sink.put(slot, bytes_of(spec->SerializeAsString()));
    });
    return std::move(draft_);
  }

 private:
  fs::path blob_path() const { return package_.spec_path.parent_path() / "weights/weight.bin"; }

  void replace_constants() {
    pb::Program& program = *spec_->mutable_program();
    std::unordered_map<const pb::Operation*, size_t> replaced;
    const ProgramIndex index(program);
    for (size_t i = 0; i < assignments_.size(); ++i)
      if (assignments_[i].action != Action::Keep)
        for (const size_t place : package_.constant_ops[i]) replaced[index.operations()[place]] = i;
    const std::unordered_set<const pb::Operation*> unused = feeders_of(replaced, index);

    raise_version(*spec_, blobs_, package_.version, version_);
    Names names(program);
    for_each_block(program, [&](pb::Block& block) {
      edit_block(block, [&](pb::Operation& op) {
        if (const auto found = replaced.find(&op); found != replaced.end())
          replace(op, found->second, block, names);
        return !unused.contains(&op);
      });
    });
  }

  /// The constants that serve only ops that are being replaced.
  static std::unordered_set<const pb::Operation*> feeders_of(
      const std::unordered_map<const pb::Operation*, size_t>& replaced, const ProgramIndex& index) {
    std::unordered_set<const pb::Operation*> feeders;
    const auto& ops = index.operations();
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (!is_constant(**op) || replaced.contains(*op)) continue;
      size_t uses = 0;
      bool needed = false;
      for (int i = 0; i < (*op)->outputs_size(); ++i) {
        const Definition& output = index.output(**op, i);
        uses += output.uses.size();
        needed = needed || output.is_block_output ||
                 std::ranges::any_of(output.uses, [&](const Use& use) {
                   return !replaced.contains(use.op) && !feeders.contains(use.op);
                 });
      }
      if (uses > 0 && !needed) feeders.insert(*op);
    }
    return feeders;
  }

  pb::Value& add_operand(pb::Operation& op, std::string_view key) const {
    return version_ < kIos18 ? add_attribute(op, key) : *add_binding(op, key).mutable_value();
  }

  void replace(pb::Operation& op, size_t constant, pb::Block& block, Names& names) {
    const Assignment& assignment = assignments_[constant];
    op.clear_inputs();
    auto& attributes = *op.mutable_attributes();
    attributes.erase(std::remove_if(attributes.begin(), attributes.end(),
                                    [](const auto& a) { return a.key() != "name"; }),
                     attributes.end());
    if (assignment.action == Action::Cast) return store_plain(op, constant);

    const std::vector<FormOp> form = compressed_form(assignment.encoding, version_);
    size_t next = 0;
    const auto fill = [&](pb::Operation& target, const FormOp& link) {
      target.set_type(link.type);
      for (const FormOperand& operand : link.operands) {
        if (next == pending_[constant].size()) pending_[constant].push_back({operand});
        pending_[constant][next++].values.push_back(&add_operand(target, operand.key));
      }
    };
    if (form.size() == 2) {
      Var inner = output_of(op);
      inner.name = names.fresh(inner.name + "_unscaled");
      pb::Operation& first = *block.add_operations();
      add_output(first, inner);
      fill(first, form.front());
      add_binding(op, "data").set_name(inner.name);
    }
    fill(op, form.back());
  }

  void store_plain(pb::Operation& op, size_t constant) {
    const Tensor& values = assignments_[constant].values;
    const bool narrowed = values.dtype() != output_of(op).dtype;
    op.set_type(narrowed ? "constexpr_cast" : "const");
    pb::Value& value = narrowed ? add_operand(op, "source_val") : add_attribute(op, "val");
    const auto [first, is_new] = plain_values_.try_emplace(constant, &value);
    if (is_new)
      set_tensor(value, values, version_, blobs_);
    else
      value = *first->second;
    if (narrowed) set_string(add_operand(op, "output_dtype"), "fp32");
    draft_.constant_bytes[constant] = values.size_bytes();
  }

  /// Gives every blob value its place in a new blob file. False if there are none.
  bool lay_out_blobs() {
    std::optional<BlobFileLayout> file;
    const auto reserve = [&](DType dtype, int64_t count) {
      if (!file) file.emplace(draft_, draft_.add_file(blob_path()));
      return file->reserve(dtype, count);
    };
    const auto point_at = [](pb::Value& value, uint64_t offset) {
      value.mutable_blob()->set_file_name(kBlobFileName);
      value.mutable_blob()->set_offset(offset);
    };
    std::map<std::tuple<uint64_t, DType, int64_t>, uint64_t> offsets;
    for_each_value(*spec_->mutable_program(), [&](pb::Value& value) {
      if (!value.has_blob()) return;
      const Tensor tensor = tensor_of(value, blobs_);
      const auto [known, is_new] =
          offsets.try_emplace({value.blob().offset(), tensor.dtype(), tensor.count()});
      if (is_new) {
        const auto [offset, slot] = reserve(tensor.dtype(), tensor.count());
        known->second = offset;
        draft_.add_task(tensor.count(),
                        [tensor, slot = slot](const Sink& sink) { sink.put(slot, tensor); });
      }
      point_at(value, known->second);
    });
    for (std::vector<Pending>& operands : pending_) {
      for (auto& [operand, values, slot] : operands) {
        const int64_t count = element_count(operand.shape);
        if (!belongs_in_blob(operand.dtype, count, version_)) {
          // The real immediate will have the same size as this stand-in.
          const Tensor stand_in = operand.is_parameter
                                      ? Tensor(operand.dtype, operand.shape, operand.bytes({}))
                                      : zeros(operand.dtype, operand.shape);
          for (pb::Value* value : values) set_immediate(*value, stand_in);
          continue;
        }
        const BlobFileLayout::Place place = reserve(operand.dtype, count);
        slot = place.data;
        for (pb::Value* value : values) {
          set_type(*value->mutable_type(), operand.dtype, operand.shape);
          point_at(*value, place.record_offset);
        }
      }
    }
    if (file) file->close();
    return file.has_value();
  }

  void add_encoding_tasks() {
    for (size_t i = 0; i < pending_.size(); ++i) {
      if (pending_[i].empty()) continue;
      draft_.constant_bytes[i] = 0;
      for (const auto& [operand, values, slot] : pending_[i])
        if (!operand.is_parameter)
          draft_.constant_bytes[i] += bytes_for(operand.dtype, element_count(operand.shape));
      const Assignment& assignment = assignments_[i];
      draft_.add_task(assignment.encoding.layout.count(),
                      [&assignment, operands = std::move(pending_[i])](const Sink& sink) {
                        const Encoded encoded = assignment.encode();
                        for (const auto& [operand, values, slot] : operands) {
                          const Tensor tensor(operand.dtype, operand.shape, operand.bytes(encoded));
                          if (slot)
                            sink.put(*slot, tensor);
                          else
                            for (pb::Value* value : values) set_immediate(*value, tensor);
                        }
                      });
    }
  }

  const Package& package_;
  const std::vector<Assignment>& assignments_;
  int version_;
  Spec spec_;
  Blobs blobs_;
  std::vector<std::vector<Pending>> pending_;
  std::unordered_map<size_t, const pb::Value*> plain_values_;
  Draft draft_;
};

}  // namespace

Draft rewrite_package(const Package& package, const std::vector<Assignment>& assignments,
                      int version) {
  return Rewriter(package, assignments, version).run();
}

}  // namespace snugfit::coreml
