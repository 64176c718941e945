#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "model/writer.h"
#include "snugfit/options.h"

namespace snugfit {

/// How a format takes a Graph. The graph arrives simplified, fused, narrowed to `precision` and
/// with its types inferred, and each op that `supports` refuses has been replaced by ONNX's own
/// definition of it, where there is one.
struct Lowering {
  /// Gives a model of this format, for its `writer`. Throws, naming every op that it cannot hold.
  std::shared_ptr<Model> (*lower)(Graph graph, const Options& options,
                                  const GraphTools& tools) = nullptr;
  /// Null if it takes every op of the graph's own opset, and none from later ones.
  bool (*supports)(const Node& node) = nullptr;
  /// What --precision is when it is not given; none to leave the graph's types as they are.
  std::optional<DType> precision;
};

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
  /// Whether it holds a graph. Its writer then takes only its own models, read or lowered.
  bool has_graph = false;
  /// What --max-size is when it is not given; 0 for no limit.
  int64_t default_max_size = 0;
  Lowering lowering;
};

}  // namespace snugfit
