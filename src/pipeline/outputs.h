#pragma once

#include <list>
#include <set>
#include <string>
#include <vector>

#include "base/staged_output.h"

namespace snugfit {

/// Everything that one command writes. Nothing takes its name before all of it is complete, and
/// without a `commit` no trace is left, not even the folders that were made for it.
class Outputs {
 public:
  Outputs() = default;
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs();

  void make_folder(const fs::path& folder);
  /// For a path that the user named, which may replace whatever is there.
  const StagedOutput& stage_named(const fs::path& destination);
  /// For a path that we chose. Like every file that is written beside an output, it may replace
  /// only what snugfit wrote, or the same bytes.
  const StagedOutput& stage(const fs::path& destination) {
    return staged_.emplace_back(destination);
  }
  /// As `stage`, for a copy of a file that keeps its permissions.
  void stage_copy(const fs::path& file, const fs::path& destination);
  /// Null if the path is empty.
  const StagedOutput* stage_report(const fs::path& report);
  void commit();

 private:
  std::list<StagedOutput> staged_;
  std::set<fs::path> named_;
  std::vector<fs::path> new_folders_;
};

}  // namespace snugfit
