#include "formats/torch/torch.h"

#include "base/error.h"
#include "formats/torch/archive.h"
#include "formats/torch/state_dict.h"
#include "formats/torch/storage_types.h"
#include "model/int8_pairs.h"
#include "model/zip_layout.h"

namespace snugfit::torch {
namespace {

/// Pickles a dict of tensors with the few opcodes that `weights_only=True` accepts.
class DictPickler {
 public:
  void add_tensor(const Entry& entry, size_t storage_key) {
    const auto storage_class = kStorageTypes.code(entry.dtype);
    if (bits_of(entry.dtype) < 8)
      fail("PyTorch cannot hold the {} tensor \"{}\"", entry.dtype, entry.name);
    text(entry.name);
    global("torch._utils", storage_class ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
    out_ += "((";
    text("storage");
    storage_class ? global("torch", *storage_class) : global("torch.storage", "UntypedStorage");
    text(fmt::to_string(storage_key));
    text("cpu");
    integer(storage_class ? element_count(entry.shape) : entry.size_bytes());
    out_ += "tQ";
    integer(0);
    tuple(entry.shape);
    tuple(row_major_strides(entry.shape));
    out_ += '\x89';  // requires_grad=False
    global("collections", "OrderedDict");
    out_ += ")R";
    if (!storage_class) global("torch", name_of(entry.dtype));
    out_ += "tRs";
  }

  std::string finish() const { return out_ + '.'; }

 private:
  void text(std::string_view value) {
    out_ += 'X';
    append_little_endian(out_, static_cast<uint32_t>(value.size()));
    out_ += value;
  }

  void integer(int64_t value) {
    out_ += value <= INT32_MAX ? "J" : "\x8a\x08";
    value <= INT32_MAX ? append_little_endian(out_, static_cast<int32_t>(value))
                       : append_little_endian(out_, value);
  }

  void tuple(const Shape& values) {
    out_ += '(';
    for (const int64_t value : values) integer(value);
    out_ += 't';
  }

  void global(std::string_view module, std::string_view name) {
    const auto [known, is_new] =
        memo_.try_emplace(fmt::format("c{}\n{}\n", module, name), memo_.size());
    out_ += is_new ? known->first + 'q' : "h";
    out_ += static_cast<char>(known->second);
  }

  std::string out_ = "\x80\x02}";
  std::map<std::string, size_t> memo_;
};

class TorchWriter final : public Int8PairWriter {
 public:
  using Int8PairWriter::Int8PairWriter;

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    DictPickler pickler;
    std::vector<ZipGroup> archive(1);
    size_t storages = 0;
    for (EntryGroup& group : pair_groups(assignments, draft)) {
      const size_t parts = group.entries.size();
      archive.push_back({{}, group.elements, group.produce});
      for (size_t i = 0; i < parts; ++i)
        archive.back().members.push_back(
            {fmt::format("archive/data/{}", storages + i), "", group.entries[i].size_bytes()});
      add_aliases(group);  // which share the storages
      for (size_t i = 0; i < group.entries.size(); ++i)
        pickler.add_tensor(group.entries[i], storages + i % parts);
      storages += parts;
    }
    archive.front() = zip_text("archive/data.pkl", pickler.finish());
    archive.push_back(zip_text("archive/byteorder", "little"));
    archive.push_back(zip_text("archive/version", "3\n"));
    lay_out_zip(archive, draft);
    return draft;
  }
};

std::shared_ptr<Model> read(const fs::path& path, const FormatSettings& settings) {
  return read_state_dict(MappedFile(path), settings.key);
}

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& /*settings*/) {
  return std::make_unique<TorchWriter>(std::move(model), "pt");
}

}  // namespace

Format format() {
  return {.name = "pt",
          .extensions = {".pt", ".pth", ".ckpt", ".bin"},
          .recognizes = is_torch_file,
          .read = read,
          .writer = writer,
          .options = {"key"}};
}

}  // namespace snugfit::torch
