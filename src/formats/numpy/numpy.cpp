#include "formats/numpy/numpy.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_kinds.h"
#include "base/name_list.h"
#include "base/zip_reader.h"
#include "formats/numpy/npy.h"
#include "model/int8_pairs.h"
#include "model/zip_layout.h"

namespace snugfit::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::string array_name(const ZipEntry& entry) {
  return entry.name.substr(
      0, entry.name.size() - (entry.name.ends_with(kSuffix) ? kSuffix.size() : 0));
}

struct Members {
  std::vector<NamedTensor> arrays;
  std::vector<ZipEntry> others;  ///< text, records and pickles, which are never looked into
};

Members read_members(const MappedFile& file) {
  Members members;
  for (const ZipEntry& entry : read_zip(file)) {
    in_context(fmt::format("array \"{}\"", array_name(entry)), [&] {
      const std::string start = entry.start(kLongestNpyHeader);
      if (entry.name.ends_with(kSuffix) && holds_numbers(start))
        members.arrays.push_back({array_name(entry), read_npy(start, entry.checked_content())});
      else
        members.others.push_back(entry);
    });
  }
  return members;
}

class NpzModel final : public Model {
 public:
  std::vector<ZipEntry> other_members;
};

class NpzWriter final : public Int8PairWriter {
 public:
  explicit NpzWriter(ModelPtr model) : Int8PairWriter(std::move(model), "npz", {DType::BFloat16}) {}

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
    if (const auto* source = dynamic_cast<const NpzModel*>(&model()))
      for (const ZipEntry& entry : source->other_members)
        archive.push_back({{{entry.name, "", entry.size}}, entry.size, [entry] {
                             return std::vector{entry.checked_content().bytes()};
                           }});
    lay_out_zip(archive, draft);
    return draft;
  }
};

bool is_npz(ByteSpan content) {
  return first_zip_name(content).ends_with(kSuffix) || text_of(content).starts_with("PK\5\6");
}

std::shared_ptr<Model> read_archive(const fs::path& path, const FormatSettings& /*settings*/) {
  Members members = read_members(MappedFile(path));
  auto model = std::make_shared<NpzModel>();
  add_tensors_and_int8_pairs(members.arrays, *model);
  model->other_members = std::move(members.others);
  std::vector<std::string> names;
  for (const ZipEntry& entry : model->other_members) names.push_back(array_name(entry));
  if (!names.empty())
    model->warnings.push_back(fmt::format(
        "these arrays are not numbers, so they are left out of anything but another .npz: {}",
        name_list(names)));
  return model;
}

std::shared_ptr<Model> read_array(const fs::path& path, const FormatSettings& /*settings*/) {
  const MappedFile file(path);
  const Tensor content = file.tensor(DType::UInt8, {static_cast<int64_t>(file.size())});
  auto model = std::make_shared<Model>();
  model->constants.push_back(
      checkpoint_constant(path.stem(), read_npy(text_of(file.span()), content)));
  return model;
}

std::unique_ptr<Writer> writer(ModelPtr model, const FormatSettings& /*settings*/) {
  return std::make_unique<NpzWriter>(std::move(model));
}

}  // namespace

std::vector<NamedTensor> read_npz(const fs::path& path, const std::vector<std::string>& needed) {
  return in_context(path.native(), [&] {
    constexpr std::string_view kAdvice =
        "data is given as arrays saved with numpy.savez, or as .wav, .flac, .mp3 or .ogg audio";
    const MappedFile file(path);
    if (file.size() == 0) fail("is empty");
    if (!text_of(file.span()).starts_with("PK")) {
      const std::optional<FileKind> kind = recognize_file_kind(file.span());
      fail("is {}not an .npz; {}", kind ? fmt::format("{}, ", kind->name) : "", kAdvice);
    }
    Members members = read_members(file);
    for (const ZipEntry& entry : members.others)
      if (std::ranges::count(needed, array_name(entry)) > 0)
        fail("array \"{}\" holds text, records or objects, but the model takes numbers",
             array_name(entry));
    if (members.arrays.empty() && !members.others.empty())
      fail("holds no arrays of numbers; {}", kAdvice);
    return std::move(members.arrays);
  });
}

Format npz_format() { return {"npz", {".npz"}, is_npz, read_archive, writer}; }
Format npy_format() { return {"npy", {kSuffix}, is_npy, read_array, nullptr}; }

}  // namespace snugfit::numpy
