#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "model/writer.h"
#include "snugfit/options.h"

namespace snugfit {

/// One row of the table of formats.
struct Format {
  std::string_view name;
  /// The first is the usual one.
  std::vector<std::string_view> extensions;
  /// From a file's content. Null for a format that is a folder.
  bool (*recognizes)(ByteSpan content);
  std::shared_ptr<Model> (*read)(const fs::path& path, const Options& options);
  /// Null for a format that we only read.
  std::unique_ptr<Writer> (*writer)(ModelPtr model, const Options& options);
  /// Whether it holds a graph, and so takes only models of its own format.
  bool has_graph = false;
  /// What --max-size is when it is not given; 0 for no limit.
  int64_t default_max_size = 0;
};

}  // namespace snugfit
