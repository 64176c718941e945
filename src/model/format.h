#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "graph/shape_options.h"
#include "model/writer.h"

namespace snugfit {

/// What the user asked of a format's reader, lowering or writer. An empty string was not given.
struct FormatSettings {
  std::optional<DType> precision;
  std::vector<ShapeOption> shapes;
  // Only the formats that list these in `Format::options` get them.
  std::string key;
  std::string target;
  std::string config;
  std::string extra;
  std::string biz_code;
  bool standard_ops = false;
  bool static_functions = false;
  bool weight_only = false;
  bool round_rows = false;
  /// Whether a Core ML package runs in Core ML itself, and not in our emulation.
  bool uses_apple_runtime = false;
};

/// How a format takes a Graph. The graph arrives simplified, fused, narrowed to `precision` and
/// with its types inferred, and each op that `supports` refuses has been replaced by ONNX's own
/// definition of it, where there is one.
struct Lowering {
  /// Gives a model of this format, for its `writer`. Throws, naming every op that it cannot hold.
  std::shared_ptr<Model> (*lower)(Graph graph, const FormatSettings& settings,
                                  const GraphTools& tools) = nullptr;
  /// Null if it takes every op of the graph's own opset, and none from later ones.
  bool (*supports)(const Node& node) = nullptr;
  /// What --precision is when it is not given; none to leave the graph's types as they are.
  std::optional<DType> precision;
  /// Whether the lowered model is a list of the runtime's own records, which cannot be lifted back
  /// to a Graph. Its sizes are then set when it runs, and a layer's bias cannot be changed.
  bool is_final = false;

  /// Whether the format has no table of ops to lower to, and so keeps those of the source.
  bool keeps_ops() const { return lower != nullptr && supports == nullptr; }
};

/// One row of the table of formats.
struct Format {
  std::string_view name;
  /// The first is the usual one.
  std::vector<std::string_view> extensions;
  /// From a file's content. Null for a format that is a folder.
  bool (*recognizes)(ByteSpan content);
  std::shared_ptr<Model> (*read)(const fs::path& path, const FormatSettings& settings);
  /// Null for a format that we only read.
  std::unique_ptr<Writer> (*writer)(ModelPtr model, const FormatSettings& settings);
  /// Whether it holds a graph. Its writer then takes only its own models, read or lowered.
  bool has_graph = false;
  /// What --max-size is when it is not given; 0 for no limit.
  int64_t default_max_size = 0;
  Lowering lowering;
  /// The names of the options that it takes, and that most other formats do not.
  std::vector<std::string_view> options;
  /// The name of its runtime, if we only emulate that.
  std::string_view emulated_runtime;
  /// Whether its runtime may round the inputs of 8-bit layers to 8 bits too.
  bool rounds_activations = false;
  bool runs_on_neural_engine = false;
};

}  // namespace snugfit
