#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "snugfit/options.h"

namespace snugfit::cli {

struct Arguments {
  std::string command;
  std::vector<std::filesystem::path> models;
  std::filesystem::path output;
  Options options;
  bool json = false;
  bool lists_tensors = false;
  bool quiet = false;
};

/// Nothing if it printed help or the version. Throws `Error` on bad usage.
std::optional<Arguments> parse_arguments(int count, char** words);

}  // namespace snugfit::cli
