#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

/// What passes and builders of graphs share.
namespace snugfit {

/// Who produces and who reads each value. It holds until nodes are added or removed.
class GraphIndex {
 public:
  explicit GraphIndex(const Graph& graph);

  /// Null for an input or a constant.
  const Node* producer(const std::string& value) const;
  /// The producer, if it is this standard op.
  const Node* producer(const std::string& value, std::string_view op) const;
  /// A node appears once for each of its inputs that is the value.
  const std::vector<const Node*>& users(const std::string& value) const;
  /// Of the main graph or of any body.
  bool is_output(const std::string& value) const { return outputs_.contains(value); }
  bool has_one_use(const std::string& value) const {
    return users(value).size() == 1 && !is_output(value);
  }

 private:
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, std::vector<const Node*>> users_;
  std::unordered_set<std::string> outputs_;
};

/// Makes nodes and constants under names that the graph does not have yet, in the graph's opset.
class GraphBuilder {
 public:
  explicit GraphBuilder(Graph& graph);

  Graph& graph() const { return graph_; }
  std::string fresh(const std::string& wanted);
  std::string constant(const std::string& wanted_name, Tensor value);
  /// A constant vector of int64.
  std::string integers(const Shape& values);
  std::string scalar(DType dtype, float value);

  /// Appends a node with one output to `nodes`, and returns that output's name.
  std::string add(std::string op, std::vector<std::string> inputs,
                  std::map<std::string, Attribute> attributes = {});
  /// For Squeeze, Unsqueeze and the reductions, whose axes moved to an input in some opset.
  std::string add_with_axes(const std::string& op, const std::string& input, const Shape& axes,
                            std::map<std::string, Attribute> attributes = {});
  std::string cast(const std::string& input, DType dtype);
  /// Gives the last node's output this name, which may be that of a value that it replaces.
  void name_last_output(const std::string& name) { nodes.back().outputs.at(0) = name; }

  std::vector<Node> nodes;
  /// New values are named after it.
  std::string prefix = "snugfit";

 private:
  Graph& graph_;
  std::unordered_set<std::string> names_;
  std::unordered_map<std::string, int> next_suffix_;
};

/// Calls `rewrite` for each node of each body, in order. If it returns true, the node is replaced
/// by what it added to the builder. The old nodes stay in place until the end, so an index made
/// beforehand holds throughout. Says whether any node was replaced.
bool rewrite_nodes(Graph& graph, const std::function<bool(const Node&, GraphBuilder&)>& rewrite);

/// Makes every reader of a key read its value instead. The main graph keeps its output names.
void replace_uses(Graph& graph, const std::unordered_map<std::string, std::string>& replacements);

/// ONNX's number for a type, as in Cast's `to`.
int64_t onnx_type_code(DType dtype);
std::optional<DType> onnx_type(int64_t code);

}  // namespace snugfit
