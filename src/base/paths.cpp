#include "base/paths.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace snugfit {
namespace {

void collect_files(const fs::path& root, const fs::path& below, std::vector<fs::path>& files) {
  if (std::distance(below.begin(), below.end()) > limits::kNesting / 4)
    fail("{}: folders nest too deeply, or link to themselves", root.string());
  for (const fs::path& entry : folder_entries(root / below)) {
    if (fs::is_directory(entry))
      collect_files(root, below / entry.filename(), files);
    else
      files.push_back(below / entry.filename());
  }
}

bool is_cache_blob(const fs::path& folder, const fs::path& file) {
  for (fs::path above = fs::weakly_canonical(folder); above.has_relative_path();
       above = above.parent_path())
    if (above.filename() == "snapshots" && contains_path(above.parent_path() / "blobs", file))
      return true;
  return false;
}

}  // namespace

fs::path named_path(const fs::path& path) {
  fs::path named = path.has_filename() ? path : path.parent_path();
  if (named.filename() == "." || named.filename() == "..")
    return named_path(fs::weakly_canonical(fs::absolute(named)));
  return named;
}

std::string extension_of(const fs::path& path) { return lowercase(path.extension().string()); }

std::vector<fs::path> folder_entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    if (!entry.path().filename().native().starts_with('.')) entries.push_back(entry.path());
  std::ranges::sort(entries);
  return entries;
}

std::vector<fs::path> files_below(const fs::path& folder) {
  std::vector<fs::path> files;
  collect_files(folder, {}, files);
  return files;
}

int64_t size_on_disk(const fs::path& path) {
  if (!fs::is_directory(path)) return static_cast<int64_t>(fs::file_size(path));
  int64_t total = 0;
  for (const fs::path& file : files_below(path)) total += size_on_disk(path / file);
  return total;
}

bool contains_path(const fs::path& outer, const fs::path& inner) {
  const fs::path a = named_path(fs::weakly_canonical(fs::absolute(outer)));
  const fs::path b = fs::weakly_canonical(fs::absolute(inner));
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first == a.end();
}

fs::path resolve_within(const fs::path& folder, std::string_view name) {
  const fs::path root = folder.empty() ? "." : folder;
  const fs::path relative = fs::path(name).lexically_normal();
  fs::path file = folder / relative;
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      !(contains_path(root, file) || is_cache_blob(fs::absolute(root), file)))
    fail("refers to \"{}\", which leads outside the model's folder", name);
  return file;
}

}  // namespace snugfit
