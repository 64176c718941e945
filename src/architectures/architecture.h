#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/shape_options.h"
#include "model/model.h"

/// Models that are built as graphs straight from a checkpoint and its config.
namespace snugfit {

struct ModelPart {
  std::string stem;
  Graph graph;
  /// Set for a part that reads another's output: what stands in for --shape.
  std::optional<std::vector<ShapeOption>> own_shapes;
  std::function<std::string()> vocabulary;  ///< gives the text of a recognizer's vocabulary
};

struct TextFile {
  std::string name;
  std::string text;
};

struct BuiltModel {
  /// Its form as a single file, if it has one.
  std::optional<ModelPart> whole;
  /// The form in which it ships in a folder.
  std::vector<ModelPart> parts;
  std::function<std::vector<TextFile>()> side_files;
  std::vector<std::string> warnings;  ///< about that folder
};

struct BuildRequest {
  std::vector<ShapeOption> shapes;
  std::string layout;  ///< the name of a client; empty for our own
  /// Leaves the length of the sound open, if neither `shapes` nor the model fixes it.
  bool open_lengths = false;
  /// Only `whole` is wanted, so nothing that it leaves out is read or refused.
  bool is_for_one_file = false;
};

/// Nothing unless the config in or beside the checkpoint names an architecture that we know.
/// Throws on any setting or tensor of that architecture that we do not know.
std::optional<BuiltModel> build_architecture(const Model& checkpoint, const BuildRequest& request);

/// Throws, saying how this checkpoint could be given a graph.
[[noreturn]] void refuse_without_graph(const Model& checkpoint);

}  // namespace snugfit
