#include "pipeline/protected_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/name_list.h"
#include "base/own_files.h"
#include "base/text.h"
#include "data/samples.h"
#include "formats/formats.h"
#include "model/partial_checkpoint.h"

namespace snugfit {
namespace {

/// No program reads these, so a model works beside any version of them.
bool is_documentation(const fs::path& file) {
  const std::string stem = lowercase(file.stem().native());
  return extension_of(file) == ".md" || stem == "readme" || stem == "license" ||
         stem == "licence" || stem == "notice";
}

bool is_taken(const fs::path& path) {
  return fs::exists(fs::symlink_status(path)) && !is_own(path);
}

[[noreturn]] void refuse_to_replace(const fs::path& path) {
  fail(
      "{}: would be replaced, but snugfit did not write it, or it was changed since; move it away, "
      "or choose another output",
      path.string());
}

}  // namespace

std::vector<fs::path> files_within(std::initializer_list<fs::path> paths) {
  std::vector<fs::path> files;
  for (const fs::path& given : paths) {
    if (fs::is_regular_file(given)) files.emplace_back(given);
    if (!fs::is_directory(given)) continue;
    for (const fs::path& entry : folder_entries(given))
      if (is_sample_file(entry)) files.push_back(entry);
  }
  return files;
}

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
      // Following links is slow, and there may be thousands of samples.
      std::error_code missing;
      if (fs::is_regular_file(input) && !fs::is_directory(path) &&
          !fs::equivalent(path, input, missing))
        continue;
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

void require_unclaimed(const fs::path& path, int64_t new_bytes) {
  if (is_taken(path) && (fs::is_symlink(path) || size_on_disk(path) != new_bytes))
    refuse_to_replace(path);
}

void require_unclaimed_or_equal(const fs::path& path, const fs::path& new_file) {
  if (is_taken(path) && (fs::is_symlink(path) || !have_equal_contents(path, new_file)))
    refuse_to_replace(path);
}

void require_files_unclaimed(const fs::path& output, const Draft& draft, bool is_named) {
  const std::vector<fs::path> files = draft.paths(output);
  int64_t own_bytes = draft.size_bytes();
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i] == output || files[i].parent_path() != output.parent_path()) continue;
    require_unclaimed(files[i], draft.file_size(i));
    own_bytes -= draft.file_size(i);
  }
  if (!is_named) require_unclaimed(output, own_bytes);
}

void require_safe_place(const fs::path& output, const Sources& sources,
                        const WriteRequest& request) {
  std::error_code missing;
  for (const Source& source : sources.models) {
    const auto* partial = dynamic_cast<const PartialCheckpoint*>(source.model.get());
    if (partial != nullptr && !partial->rest.empty() &&
        fs::equivalent(output, partial->path, missing))
      fail(
          "{}: is not replaced, because it holds more than these weights: {}; choose another "
          "output",
          output.string(), name_list(partial->rest));
  }
  if (!is_sample_file(output)) return;
  for (const fs::path& folder : {request.inputs, request.calibrate, request.truth})
    if (fs::equivalent(fs::absolute(output).parent_path(), folder, missing))
      fail("{}: would be taken for one of the samples in {}; write it to another folder",
           output.string(), folder.string());
}

std::vector<fs::path> side_files_to_copy(Sources& sources, const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::path& file : sources.side_files) {
    const fs::path copy = folder / file.filename();
    if (contains_path(copy, file)) continue;  // it is there already
    if (is_documentation(file) && is_taken(copy) &&
        (fs::is_symlink(copy) || !have_equal_contents(file, copy)))
      sources.warnings.push_back(fmt::format("{} is not copied, because another {} is there",
                                             file.string(), copy.string()));
    else
      files.push_back(file);
  }
  return files;
}

}  // namespace snugfit
