#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit {

namespace fs = std::filesystem;

/// Without trailing slashes; "." and ".." become the folder's own name.
fs::path named_path(const fs::path& path);
/// In lower case, with its dot.
std::string extension_of(const fs::path& path);
/// Sorted, without hidden ones such as .DS_Store.
std::vector<fs::path> folder_entries(const fs::path& folder);
/// Every file below the folder, relative to it and sorted, without hidden ones.
std::vector<fs::path> files_below(const fs::path& folder);
/// Of a file, or of all the files in a folder.
int64_t size_on_disk(const fs::path& path);
/// Whether `inner` is `outer` or lies within it, once links are followed.
bool contains_path(const fs::path& outer, const fs::path& inner);

/// The file that a model calls `name`. Throws if that leads out of `folder`, by ".." or by a link.
/// A Hugging Face cache's links from a snapshot to its own blobs are allowed.
fs::path resolve_within(const fs::path& folder, std::string_view name);

}  // namespace snugfit
