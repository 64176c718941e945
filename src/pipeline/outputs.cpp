#include "pipeline/outputs.h"

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/own_files.h"
#include "base/parallel.h"
#include "pipeline/protected_files.h"

namespace snugfit {

Outputs::~Outputs() {
  staged_.clear();
  std::error_code ignored;
  for (; !new_folders_.empty(); new_folders_.pop_back()) fs::remove(new_folders_.back(), ignored);
}

void Outputs::make_folder(const fs::path& folder) {
  if (folder.empty() || fs::is_directory(folder)) return;
  if (fs::exists(folder)) fail("{}: is a file, where a folder is needed", folder.string());
  make_folder(folder.parent_path());
  fs::create_directory(folder);
  new_folders_.push_back(folder);
}

const StagedOutput& Outputs::stage_named(const fs::path& destination) {
  const StagedOutput& output = stage(destination);
  named_.insert(output.path());
  return output;
}

void Outputs::stage_copy(const fs::path& file, const fs::path& destination) {
  const StagedOutput& copy = stage(destination);
  copy.write(MappedFile(file).read().span());
  std::error_code ignored;  // some file systems have no permissions
  fs::permissions(copy.path(), fs::status(file).permissions() & fs::perms::all, ignored);
}

const StagedOutput* Outputs::stage_report(const fs::path& report) {
  if (report.empty()) return nullptr;
  require_replaceable(report, {}, {}, false);
  return &stage_named(report);
}

void Outputs::commit() {
  throw_if_interrupted();
  for (const StagedOutput& output : staged_) {
    for (const fs::path& file : folder_entries(output.path().parent_path())) {
      const fs::path place = output.destination().parent_path() / file.filename();
      if (!named_.contains(file)) require_unclaimed_or_equal(place, file);
    }
  }
  for (StagedOutput& output : staged_) output.commit();
  new_folders_.clear();
}

}  // namespace snugfit
