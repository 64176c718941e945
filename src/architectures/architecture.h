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
  std::function<std::string()> vocabulary;  ///< gives the text of a recognizer's vocab.json
};

struct TextFile {
  std::string name;
  std::string text;
};

struct BuiltModel {
  ModelPart whole;
  /// The form in which it ships in a folder.
  std::vector<ModelPart> parts;
  std::function<std::vector<TextFile>()> side_files;
  std::vector<std::string> warnings;  ///< about that folder
};

/// Nothing unless the config in or beside the checkpoint names an architecture that we know.
/// Throws on any setting or tensor of that architecture that we do not know.
std::optional<BuiltModel> build_architecture(const Model& checkpoint,
                                             const std::vector<ShapeOption>& shapes);

/// Throws, saying how this checkpoint could be given a graph.
[[noreturn]] void refuse_without_graph(const Model& checkpoint);

}  // namespace snugfit
