#include "api/outputs.h"

#include "api/formats.h"
#include "base/error.h"
#include "base/parallel.h"

namespace snugfit {

void require_replaceable(const fs::path& output, const std::vector<fs::path>& files,
                         const std::vector<fs::path>& inputs, bool in_place) {
  // Many other kinds of folder have a Manifest.json.
  const bool is_model = is_package(output) && fs::is_directory(output / "Data/com.apple.CoreML");
  if (fs::is_directory(output) && !is_model && !fs::is_empty(output))
    fail("{}: is a folder that is not a model, so it is not replaced", output.string());
  if (fs::exists(output) && !fs::is_directory(output) && !fs::is_regular_file(output))
    fail("{}: is not a regular file, so it is not replaced", output.string());
  std::vector<fs::path> replaced{output};
  for (const fs::path& file : files)
    if (file.parent_path() == output.parent_path()) replaced.push_back(file);
  for (const fs::path& input : inputs) {
    for (const fs::path& path : replaced) {
      const bool replaces = contains_path(path, input);
      if (replaces != contains_path(input, path))
        fail("{}: the output and the input {} must not lie within one another", path.string(),
             input.string());
      if (replaces && !in_place)
        fail("{}: is also an input; choose another output, or pass --in-place to replace it",
             path.string());
    }
  }
}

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

const StagedOutput* Outputs::stage_report(const Options& options) {
  if (options.report.empty()) return nullptr;
  // No input has this extension, so none can be replaced.
  if (extension_of(options.report) != ".html" && extension_of(options.report) != ".htm")
    fail("--report {}: its name must end in .html", options.report);
  require_replaceable(options.report, {}, {}, false);
  return &stage(options.report);
}

void Outputs::commit() {
  throw_if_interrupted();
  for (StagedOutput& output : staged_) output.commit();
  new_folders_.clear();
}

}  // namespace snugfit
