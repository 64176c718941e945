#pragma once

#include <list>
#include <vector>

#include "base/staged_output.h"
#include "snugfit/options.h"

namespace snugfit {

/// Throws if writing `output`, with its `files`, would destroy an input or a folder that is no
/// model.
void require_replaceable(const fs::path& output, const std::vector<fs::path>& files,
                         const std::vector<fs::path>& inputs, bool in_place);

/// Everything that one command writes. Nothing takes its name before all of it is complete, and
/// without a `commit` no trace is left, not even the folders that were made for it.
class Outputs {
 public:
  Outputs() = default;
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;
  ~Outputs();

  void make_folder(const fs::path& folder);
  const StagedOutput& stage(const fs::path& destination) {
    return staged_.emplace_back(destination);
  }
  /// For --report; null without it.
  const StagedOutput* stage_report(const Options& options);
  void commit();

 private:
  std::list<StagedOutput> staged_;
  std::vector<fs::path> new_folders_;
};

}  // namespace snugfit
