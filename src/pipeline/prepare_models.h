#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/job.h"

namespace snugfit {

/// Some models, each made ready for the writer of its output format.
struct PreparedModels {
  Sources sources;
  std::vector<std::string> components;
  std::deque<Prepared> prepared;
  std::vector<std::optional<Float16Result>> float16;  ///< one for each model
  /// Everything that is read, which no output may replace.
  std::vector<fs::path> files;
};

/// Checks that the options suit the sources, and converts each that needs it. A null `format` keeps
/// each model's own.
PreparedModels prepare_models(Sources sources, const Format* format, const WriteRequest& request);

}  // namespace snugfit
