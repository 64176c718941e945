#include "formats/numpy/numpy.h"

#include "base/error.h"
#include "base/zip_reader.h"
#include "formats/numpy/npy.h"
#include "model/int8_pairs.h"
#include "model/zip_layout.h"

namespace snugfit::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";

class NpzWriter final : public Int8PairWriter {
 public:
  using Int8PairWriter::Int8PairWriter;

  DType storable_float(DType dtype) const override {
    return dtype == DType::BFloat16 ? DType::Float32 : dtype;
  }

  Draft lay_out(const std::vector<Assignment>& assignments) const override {
    Draft draft;
    std::vector<ZipGroup> archive;
    for (EntryGroup& group : pair_groups(assignments, draft)) {
      add_aliases(group);
      archive.push_back({{}, group.elements, group.produce});
      for (const Entry& entry : group.entries)
        archive.back().members.push_back(
            {entry.name + std::string(kSuffix),
             in_context(fmt::format("tensor \"{}\"", entry.name),
                        [&] { return npy_header(entry.dtype, entry.shape); }),
             entry.size_bytes()});
    }
    lay_out_zip(archive, draft);
    return draft;
  }
};

bool is_npz(ByteSpan content) {
  return first_zip_name(content).ends_with(kSuffix) || text_of(content).starts_with("PK\5\6");
}

std::shared_ptr<Model> read_archive(const fs::path& path, const Options& /*options*/) {
  auto model = std::make_shared<Model>();
  add_tensors_and_int8_pairs(read_npz(path), *model);
  return model;
}

std::shared_ptr<Model> read_array(const fs::path& path, const Options& /*options*/) {
  const MappedFile file(path);
  const Tensor content = file.tensor(DType::UInt8, {static_cast<int64_t>(file.size())});
  auto model = std::make_shared<Model>();
  model->constants.push_back(
      checkpoint_constant(path.stem(), read_npy(text_of(file.span()), content)));
  return model;
}

std::unique_ptr<Writer> writer(ModelPtr model, const Options& /*options*/) {
  return std::make_unique<NpzWriter>(std::move(model), "npz");
}

}  // namespace

std::vector<NamedTensor> read_npz(const fs::path& path) {
  return in_context(path.native(), [&] {
    std::vector<NamedTensor> tensors;
    for (const ZipEntry& entry : read_zip(MappedFile(path))) {
      if (!entry.name.ends_with(kSuffix)) fail("holds \"{}\", which is not an array", entry.name);
      const std::string name = entry.name.substr(0, entry.name.size() - kSuffix.size());
      in_context(fmt::format("array \"{}\"", name), [&] {
        tensors.push_back(
            {name, read_npy(entry.start(kLongestNpyHeader), entry.checked_content())});
      });
    }
    return tensors;
  });
}

Format npz_format() { return {"npz", {".npz"}, is_npz, read_archive, writer}; }
Format npy_format() { return {"npy", {kSuffix}, is_npy, read_array, nullptr}; }

}  // namespace snugfit::numpy
