#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "model/model.h"

namespace snugfit {

/// One for each of the graph's constants, under its name. The ops that consume a constant, also
/// through Transpose, Cast or Identity, make it a weight and fix its axes. The codes of another
/// tool's quantized weight are listed as that weight, and its scales and zero points as its parts.
std::vector<Constant> list_graph_constants(const Graph& graph);
int64_t size_of_parts(const Compression& compression);

std::vector<std::string> unread_input_warnings(const Graph& graph);

/// A model that is a Graph and no file's structure: one built from a checkpoint, say.
class GraphModel : public Model {
 public:
  /// Fills in the constants and ports.
  explicit GraphModel(Graph graph);

  bool has_graph() const override { return true; }
  Graph lift() const override;
  Graph runnable() const override { return graph_; }
  /// Unlike `lift`, it keeps other tools' quantized ops.
  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
};

}  // namespace snugfit
