#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/staged_output.h"
#include "base/tensor.h"
#include "model/version.h"

namespace snugfit {

/// A constant's place in the list of the model that is written. Plans, fits, drafts and checks all
/// go by it, and names are left to people and their rules.
using WeightId = size_t;

/// A range of one of an output's files.
struct Slot {
  size_t file = 0;
  int64_t offset = 0;
  int64_t size = 0;
};

/// Where a draft's tasks put their bytes, from any thread.
class Sink {
 public:
  explicit Sink(std::vector<OutputFile> files) : files_(std::move(files)) {}

  /// The bytes must fill the slot.
  void put(const Slot& slot, ByteSpan bytes) const;
  void put(const Slot& slot, const Tensor& tensor) const { put(slot, tensor.bytes().span()); }
  void sync() const;

 private:
  std::vector<OutputFile> files_;
};

/// An output laid out from sizes alone, with the work that will fill it. Its size is therefore
/// exact before any weight is encoded, and tensors can be written in any order and then dropped.
class Draft {
 public:
  using Task = std::function<void(const Sink&)>;
  /// Gets the output's path, and returns that of one of its files.
  using Locator = std::function<fs::path(const fs::path&)>;

  /// The output itself, or a file within it if it is a folder.
  size_t add_file(const fs::path& within = {});
  size_t add_located_file(Locator locate);
  Slot reserve(size_t file, int64_t size, int64_t alignment = 1);
  /// Reserves a slot, and a task to fill it.
  Slot append(size_t file, std::string bytes, int64_t alignment = 1);
  Slot append(size_t file, const Tensor& tensor, int64_t alignment = 1);
  /// Tasks run in parallel; `elements` says how large one is.
  void add_task(int64_t elements, Task task);
  void add_first_step(Task task);
  /// Runs after all tasks, for headers that hold their results.
  void add_last_step(Task task);
  /// Runs on the output's path once its files are complete.
  std::function<void(const fs::path&)> finish;

  int64_t size_bytes() const;
  int64_t file_size(size_t file) const { return files_[file].size; }
  /// The paths of its files, were the output at `output`.
  std::vector<fs::path> paths(const fs::path& output) const;

  void write(const StagedOutput& output,
             const std::function<void(int64_t, int64_t)>& progress) const;

  /// For each constant of the model, the bytes of its values, scales and palettes.
  std::vector<int64_t> constant_bytes;
  /// For the constants that the files do not name as the model does: the name there, or none if
  /// it does not tell the constant from others.
  std::map<WeightId, std::optional<std::string>> stored_names;
  Version minimum_os;
  Version minimum_runtime;  ///< as in `Model`
  std::vector<std::string> warnings;

 private:
  struct File {
    Locator locate;
    int64_t size = 0;
  };
  std::vector<File> files_;
  std::vector<Task> tasks_;
  std::vector<int64_t> task_elements_;
  std::vector<Task> first_steps_;
  std::vector<Task> last_steps_;
};

}  // namespace snugfit
