#pragma once

#include <deque>
#include <string>
#include <vector>

#include "api/job.h"
#include "api/outputs.h"

namespace snugfit {

/// Some models, made ready for writing.
class Inputs {
 public:
  /// A null `format` keeps each model's own.
  Inputs(Sources sources, const Format* format, bool compress, const Options& options);

  Sources sources;
  std::vector<std::string> components;
  std::deque<Prepared> prepared;
  /// Everything that is read, which no output may replace.
  std::vector<fs::path> files;
};

/// All of some inputs under one set of rules, into one file or one folder. Whatever can be refused
/// is refused by the constructor, before anything is written.
class Batch {
 public:
  enum class Into : uint8_t { File, Folder };

  Batch(Inputs& inputs, const fs::path& output, Into into, PlanRequest request,
        const Options& options);

  void write(Outputs& outputs, std::string_view stage, const Monitor& monitor);
  WriteResult result() const;

 private:
  void require_effect(const PlanRequest& request) const;
  void require_size(const std::string& max_size) const;

  Inputs& inputs_;
  fs::path output_;
  Into into_;
  const Options& options_;
  std::deque<Job> jobs_;
  std::vector<fs::path> paths_;
  std::vector<fs::path> side_files_;
};

PlanRequest plan_request(const Options& options, bool compress);

}  // namespace snugfit
