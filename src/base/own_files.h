#pragma once

#include "base/paths.h"

/// Tells the files that snugfit wrote from other people's, without leaving a list in the folder.
///
/// The digits below 10 ms of a file's modification time are set to a hash of its name, its size and
/// the rest of that time. Any edit sets a new time, so the file is then no longer ours. Unlike an
/// extended attribute, this also works on NFS and tmpfs.
namespace snugfit {

/// Marks a file, or each file of a package. It does nothing where times are too coarse.
void mark_as_own(const fs::path& path);
/// Whether the file, or each file of the package, is as snugfit left it. A link never is.
bool is_own(const fs::path& path);
/// Compares two files, or two packages file by file.
bool have_equal_contents(const fs::path& a, const fs::path& b);

}  // namespace snugfit
