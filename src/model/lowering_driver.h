#pragma once

#include <unordered_set>

#include "graph/decompose/decompose.h"
#include "model/refusals.h"

namespace snugfit {

/// What every target's table says about an op, besides how to lower it.
struct NativeOp {
  std::string_view op;
  std::string_view attributes;  ///< those that its lowering understands, with spaces between
  std::string_view limits;      ///< for the page of supported ops
  /// Whether the lowering takes this form of the op. Other forms are decomposed. Null for all
  /// forms.
  bool (*takes)(const NodeView&) = nullptr;
};

/// Gives the target's row for a node, or null.
using FindNativeOp = std::function<const NativeOp*(const Node&)>;

/// Walks a graph for one target. A node that cannot be lowered does not stop the walk, so that the
/// user learns of every such node at once.
class LoweringDriver {
 public:
  /// A graph of which the target has every op, but for the nodes in `failures`.
  struct Prepared {
    Graph graph;
    decompose::Failures failures;
  };
  /// Brings a graph to one opset, and decomposes what the target lacks.
  static Prepared prepare(Graph graph, const FindNativeOp& find, const GraphTools& tools);

  LoweringDriver(const Prepared& prepared, FindNativeOp find);
  LoweringDriver(const LoweringDriver&) = delete;
  LoweringDriver& operator=(const LoweringDriver&) = delete;
  virtual ~LoweringDriver() = default;

  void lower_nodes(const Body& body);

  const Graph& graph;
  const GraphIndex index;
  Refusals refusals;

 protected:
  /// Throws `Error` to refuse the node.
  virtual void lower_node(const NodeView& site) = 0;
  /// Gives an output of a refused node some value of its type. Says whether it could.
  virtual bool stand_in_for(const std::string& name) = 0;

 private:
  void check_and_lower(const Node& node);

  const decompose::Failures& failures_;
  FindNativeOp find_;
  std::unordered_set<std::string> lost_;  ///< the outputs of refused nodes that have no stand-in
};

}  // namespace snugfit
