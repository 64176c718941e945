#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/editing.h"
#include "nn/weights.h"

/// The layers that architectures are made of. Each call appends nodes to a graph.
namespace snugfit::nn {

class Network;

/// A size that is known only at run time.
inline constexpr int64_t kOpen = -1;

/// A value of a graph under construction. It knows its type, so a layer needs no input sizes.
struct Value {
  Network* net = nullptr;
  std::string name;
  DType dtype = DType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t width() const { return shape.back(); }
};

/// Builds the main body of one graph.
class Network : public GraphBuilder {
 public:
  /// The runtimes that apps ship today all take it.
  static constexpr int64_t kUsualOpset = 17;

  /// `weights` is null for a graph that has none.
  Network(Graph& graph, Weights* weights, int64_t opset = kUsualOpset);

  Value input(const std::string& name, DType dtype, const std::vector<Dim>& dims);
  /// Only finished values become outputs, since this may rename the value.
  void output(const std::string& name, const Value& value);
  void finish() { graph().main.nodes = std::move(nodes); }

  Weights& weights() const { return *weights_; }
  /// A tensor of the checkpoint, which keeps its name there. A tied tensor is stored once.
  Value weight(const std::string& name, const Shape& shape);
  /// Any other constant.
  Value table(const std::string& name, Tensor values);
  Value number(double value, DType dtype = DType::Float32);
  Value integer_list(const Shape& values);

  /// Appends a node whose result has the type of its first input.
  Value op(std::string op, const std::vector<Value>& inputs, Shape shape,
           std::map<std::string, Attribute> attributes = {});

 private:
  Weights* weights_;
};

}  // namespace snugfit::nn
