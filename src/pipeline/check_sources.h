#pragma once

#include <string>
#include <vector>

#include "pipeline/sources.h"

namespace snugfit {

/// Sources that the options of a command are known to suit.
struct CheckedSources {
  Sources sources;
  std::vector<std::string> components;
  std::vector<const Format*> targets;  ///< one for each model
  /// Everything that is read, which no output may replace.
  std::vector<fs::path> files;
};

/// It also applies --drop. A null `format` keeps each model's own.
CheckedSources check_sources(Sources sources, const Format* format, const WriteRequest& request);

}  // namespace snugfit
