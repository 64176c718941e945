#include "formats/coreml/rewrite.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "formats/coreml/blob_file.h"
#include "formats/coreml/builder.h"
#include "formats/coreml/compressed_form.h"
#include "formats/coreml/constexpr_ops.h"
#include "formats/coreml/pipeline.h"
#include "formats/coreml/raise_version.h"
#include "formats/coreml/versions.h"

namespace snugfit::coreml {
namespace {

constexpr const char* kUsualBlobFile = "weight.bin";

/// An operand whose bytes exist only once its weight is encoded.
struct Pending {
  FormOperand operand;
  std::vector<pb::Value*> values;  ///< one for each op that yields the weight
  std::optional<Slot> slot;        ///< if it is in the blob file
};

/// The blob files of an output, by their names in its weights folder.
class BlobFiles {
 public:
  BlobFiles(Draft& draft, fs::path folder) : draft_(draft), folder_(std::move(folder)) {}

  BlobFileLayout& open(const std::string& name) {
    if (!files_.contains(name)) files_.try_emplace(name, draft_, draft_.add_file(folder_ / name));
    return files_.at(name);
  }
  bool has(const fs::path& path) const {
    return path.parent_path() == folder_ && files_.contains(path.filename());
  }
  /// coremltools expects the folder, so a package with no weights gets a file that lists none.
  void close() {
    if (files_.empty()) open(kUsualBlobFile);
    for (auto& [name, file] : files_) file.close();
  }

 private:
  Draft& draft_;
  fs::path folder_;
  std::map<std::string, BlobFileLayout> files_;
};

/// A stage of a pipeline keeps the file that it has. If it has none, it gets a numbered one.
std::string stage_blob_file(pb::Program& program, size_t number) {
  std::string name = fmt::format("{}-{}", number, kUsualBlobFile);
  for_each_value(program, [&](const pb::Value& value) {
    if (value.has_blob()) name = fs::path(value.blob().file_name()).filename();
  });
  return name;
}

/// A lowering gives constants the graph's names, which MIL may not be able to spell. Functions and
/// stages may also use one name for different values.
void note_stored_names(const Package& package, const std::vector<pb::Model*>& programs,
                       Draft& draft) {
  std::unordered_map<std::string, int> uses;
  std::deque<ProgramIndex> indices;
  for (const pb::Model* model : programs)
    for (const pb::Operation* op : indices.emplace_back(model->program()).operations())
      for (const pb::NamedType& output : op->outputs()) ++uses[output.name()];
  for (WeightId id = 0; id < package.constants.size(); ++id) {
    const ConstantOps& ops = package.constant_ops[id];
    const std::string& name =
        indices[ops.program].operations()[ops.places.front()]->outputs(0).name();
    if (name != package.constants[id].name)
      draft.stored_names[id] = uses[name] == 1 ? std::optional(name) : std::nullopt;
  }
}

/// Rewrites one ML Program, in a copy of the package's model.
class Rewriter {
 public:
  Rewriter(const Package& package, const std::vector<Assignment>& assignments, size_t program,
           pb::Model& model, Draft& draft)
      : package_(package),
        assignments_(assignments),
        model_(model),
        draft_(draft),
        version_(program_version(model)),
        blobs_(package.blobs),
        pending_(assignments.size()) {
    for (size_t i = 0; i < assignments.size(); ++i)
      if (package.constant_ops[i].program == program && assignments[i].action != Action::Keep)
        changed_.push_back(i);
  }

  /// Returns the version that the program then has.
  int run(int least, BlobFiles& files, const std::string& file_name) && {
    version_ = std::max(version_, least);
    for (const size_t constant : changed_) version_ = std::max(version_, version_needed(constant));
    replace_constants();
    lay_out_blobs(files, file_name);
    add_encoding_tasks();
    return version_;
  }

 private:
  int version_needed(size_t constant) const {
    const Assignment& assignment = assignments_[constant];
    if (assignment.action == Action::Encode)
      return declared_capabilities().form_of(assignment.encoding.scheme).least_os.number;
    const bool narrowed = assignment.values.dtype() != package_.constants[constant].values.dtype();
    return narrowed ? kIos16 : kIos15;
  }

  void replace_constants() {
    pb::Program& program = *model_.mutable_program();
    std::unordered_map<const pb::Operation*, size_t> replaced;
    const ProgramIndex index(program);
    for (const size_t constant : changed_)
      for (const size_t place : package_.constant_ops[constant].places)
        replaced[index.operations()[place]] = constant;
    const std::unordered_set<const pb::Operation*> unused = feeders_of(replaced, index);

    raise_version(model_, blobs_, program_version(model_), version_);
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

  /// Gives every blob value its place in a new blob file.
  void lay_out_blobs(BlobFiles& files, const std::string& file_name) {
    const auto reserve = [&](DType dtype, int64_t count) {
      return files.open(file_name).reserve(dtype, count);
    };
    const auto point_at = [&](pb::Value& value, uint64_t offset) {
      value.mutable_blob()->set_file_name("@model_path/weights/" + file_name);
      value.mutable_blob()->set_offset(offset);
    };
    std::map<std::tuple<uint64_t, DType, int64_t>, uint64_t> offsets;
    for_each_value(*model_.mutable_program(), [&](pb::Value& value) {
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
  pb::Model& model_;
  Draft& draft_;
  std::vector<size_t> changed_;  ///< the program's constants that are not kept as they are
  int version_;
  Blobs blobs_;
  std::vector<std::vector<Pending>> pending_;
  std::unordered_map<size_t, const pb::Value*> plain_values_;
};

}  // namespace

Draft rewrite_package(const Package& package, const std::vector<Assignment>& assignments,
                      std::optional<int> target) {
  const Spec spec;
  *spec = *package.spec;
  Draft draft;
  for (const Constant& constant : package.constants)
    draft.constant_bytes.push_back(constant.stored_bytes);

  BlobFiles files(draft, package.spec_path.parent_path() / "weights");
  const bool is_pipeline = pipeline_of(*spec) != nullptr;
  const std::vector<pb::Model*> programs = programs_in(*spec);
  note_stored_names(package, programs, draft);
  int version = package.version;
  for (size_t i = 0; i < programs.size(); ++i) {
    const int least = is_pipeline ? kIos15 : target.value_or(kIos15);
    const std::string file_name =
        is_pipeline ? stage_blob_file(*programs[i]->mutable_program(), i) : kUsualBlobFile;
    version = std::max(
        version,
        Rewriter(package, assignments, i, *programs[i], draft).run(least, files, file_name));
  }
  files.close();
  cover_stage_versions(*spec);
  draft.minimum_os = {version, minimum_os(version)};

  for (const auto& [path, bytes] : package.other_files)
    if (!files.has(path)) draft.append(draft.add_file(path), bytes);
  draft.append(draft.add_file("Manifest.json"), manifest_for(package));
  const Slot slot =
      draft.reserve(draft.add_file(package.spec_path), static_cast<int64_t>(spec->ByteSizeLong()));
  draft.add_last_step(
      [spec, slot](const Sink& sink) { sink.put(slot, bytes_of(spec->SerializeAsString())); });
  return draft;
}

}  // namespace snugfit::coreml
