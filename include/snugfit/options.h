#pragma once

#include <optional>
#include <string>
#include <vector>

#include "snugfit/monitor.h"

namespace snugfit {

/// The command line's options, under the same names and in the same spelling ("60MB", "ios17").
/// An empty string is an option that was not given. Each command reads those that it documents.
struct Options {
  // What to store
  std::string scheme;
  std::vector<std::string> schemes;  ///< of a sweep
  std::vector<std::string> set;      ///< "GLOB=SCHEME"; the last that matches wins
  std::string recipe;
  std::vector<std::string> drop;
  std::string precision;
  std::string calibrate;
  std::string budget;
  std::string profile;

  // How to write it
  std::string format;
  std::string layout;
  std::string name;
  std::string target;
  std::string max_size;
  std::string config;
  std::string extra;
  std::string biz_code;
  bool standard_ops = false;
  bool static_functions = false;
  bool weight_only = false;
  bool round_rows = false;
  bool no_simplify = false;
  bool dry_run = false;
  bool in_place = false;

  // How to read the model
  std::string key;
  std::string mlp;
  std::vector<std::string> shape;  ///< "NAME=1x128x3001"

  // How to check it
  std::string inputs;
  std::string truth;
  std::vector<std::string> carry;  ///< "OUTPUT_PREFIX=INPUT_PREFIX"
  std::vector<std::string> judge;  ///< "OUTPUT_GLOB=KIND"
  std::optional<double> max_error;
  bool smallest_download = false;
  std::optional<double> max_wer;  ///< in points
  std::string language;
  std::string runtime;
  bool exhaustive = false;
  bool no_check = false;
  bool float16_io = false;
  std::string report;

  int threads = 0;  ///< 0 for every core
};

}  // namespace snugfit
