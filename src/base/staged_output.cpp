#include "base/staged_output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/own_files.h"

namespace snugfit {
namespace {

constexpr std::string_view kStagingPrefix = ".snugfit-staging-";

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

platform::Descriptor locked(const fs::path& folder) {
  platform::Descriptor descriptor(folder, O_RDONLY | O_DIRECTORY);
  while (flock(descriptor.number(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return descriptor;
}

/// A live run holds a lock on its staging folder, so an unlocked one was left by a killed run.
void remove_abandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().native().starts_with(kStagingPrefix)) continue;
    const platform::Descriptor folder(entry.path(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (folder.is_open() && flock(folder.number(), LOCK_EX | LOCK_NB) == 0)
      fs::remove_all(entry.path(), ignored);
  }
}

fs::path aside_name(const fs::path& path) {
  return fmt::format("{}.old-{}", path.string(), getpid());
}

/// Gives `path` the owner and permissions of `old`, as far as this user and file system can.
/// A file that only the new package has follows its folder.
void inherit_permissions(const fs::path& path, const fs::path& old) {
  struct stat before{};
  if (stat(old.c_str(), &before) != 0 && stat(old.parent_path().c_str(), &before) != 0) return;
  const bool is_folder = fs::is_directory(path);
  mode_t mode = before.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
  if (is_folder) {
    for (const fs::path& entry : folder_entries(path))
      inherit_permissions(entry, old / entry.filename());
    mode |= S_IRWXU;  // without which it could not be renamed
  } else if (S_ISDIR(before.st_mode)) {
    mode &= ~(S_IXUSR | S_IXGRP | S_IXOTH);
  }
  // What one group was allowed must not pass to another.
  if (chown(path.c_str(), before.st_uid, before.st_gid) != 0 &&
      chown(path.c_str(), -1, before.st_gid) != 0)
    mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
  chmod(path.c_str(), mode);
}

/// Afterwards, whatever was at `to` is at `from` or gone.
void replace(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR && errno != EISDIR)
    platform::fail_with_errno(to, "replace");
  if (platform::exchange(from, to)) return;
  // Network file systems cannot swap. The old output waits under a visible name meanwhile.
  const fs::path aside = aside_name(to);
  fs::rename(to, aside);
  fs::rename(from, to);
  fs::rename(aside, from);
}

}  // namespace

OutputFile::OutputFile(const fs::path& path, int64_t size_bytes, fs::path shown_as)
    : shown_as_(std::move(shown_as)), descriptor_(path, O_WRONLY | O_CREAT | O_EXCL) {
  if (!descriptor_.is_open() || ftruncate(descriptor_.number(), size_bytes) != 0)
    platform::fail_with_errno(shown_as_, "write");
}

void OutputFile::write_at(int64_t offset, ByteSpan bytes) const {
  constexpr size_t kStep = size_t{8} << 20;
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_.number(), bytes.data(), std::min(bytes.size(), kStep), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) platform::fail_with_errno(shown_as_, "write");
    // The disk then works while we compute, and the final sync has little left to wait for.
    if (written >= 1 << 18) platform::start_writeback(descriptor_.number(), offset, written);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void OutputFile::sync() const {
  if (!platform::flush_to_drive(descriptor_.number()))
    platform::fail_with_errno(shown_as_, "write");
}

StagedOutput::StagedOutput(const fs::path& destination) : destination_(named_path(destination)) {
  const fs::path parent = folder_of(destination_);
  if (!fs::is_directory(parent))
    fail("{}: cannot write: the folder {} does not exist", destination_.string(), parent.string());
  // Locking the parent keeps another run from taking our new folder for an abandoned one.
  const platform::Descriptor parent_lock = locked(parent);
  remove_abandoned(parent);
  std::string name = (parent / kStagingPrefix).string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) platform::fail_with_errno(destination_, "write");
  folder_ = name;
  lock_.emplace(locked(folder_));
}

StagedOutput::~StagedOutput() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void StagedOutput::write(ByteSpan bytes) const {
  const OutputFile file(path(), std::ssize(bytes), destination_);
  file.write_at(0, bytes);
  file.sync();
}

void StagedOutput::commit() {
  const fs::path parent = folder_of(destination_);
  // Two runs onto one output take turns, so that their files do not mix.
  const platform::Descriptor turn = locked(parent);
  for (const fs::path& entry : fs::directory_iterator(folder_)) {
    mark_as_own(entry);
    // A new file of weights is as private as the model that it belongs to.
    const fs::path same_name = parent / entry.filename();
    const fs::path& old = fs::exists(same_name) ? same_name : destination_;
    if (fs::exists(old)) inherit_permissions(entry, old);
  }
  // MNN fixes the name of a model's weight file, so the two cannot be replaced in one step. The
  // old pair waits under another name, and no model ever has the other's weights.
  const auto weights_of = [](const fs::path& model) { return model.string() + ".weight"; };
  const fs::path aside = aside_name(destination_);
  const bool moves_aside = fs::exists(weights_of(path())) && fs::exists(destination_) &&
                           fs::exists(weights_of(destination_));
  if (moves_aside) {
    fs::rename(destination_, aside);
    fs::rename(weights_of(destination_), weights_of(aside));
  }
  for (const fs::path& entry : folder_entries(folder_))
    if (entry != path()) replace(entry, parent / entry.filename());
  replace(path(), destination_);
  if (!moves_aside) return;
  fs::remove(aside);
  fs::remove(weights_of(aside));
}

}  // namespace snugfit
