#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/mnn/net.h"

namespace snugfit::mnn {

class Builder;

/// A tensor of the net: of fp32, or of int32, which also stands for bool and every other integer.
struct Value {
  Builder* builder = nullptr;
  TensorId id = -1;
  bool is_float = true;

  explicit operator bool() const { return builder != nullptr; }
};

using Values = std::vector<Value>;

/// Appends ops to the innermost open graph of a net. An op that is there already is not added
/// again, and a value of an outer graph is passed in where it is first used.
class Builder {
 public:
  explicit Builder(Net& net);

  /// New tensors are named after it.
  std::string prefix;

  Values add(Op op, const Values& inputs, const std::vector<bool>& outputs_are_float);
  Value add(OpKind kind, const Values& inputs, bool is_float, Table parameters = {});
  /// The op that makes a value. It is valid until the next op is added.
  Op& producer(Value value);
  /// Of fp32 or int32.
  Value literal(const Tensor& tensor);
  Value scalar(double value, bool is_float);
  Value integers(const Shape& values);
  Value input(Type type, const std::optional<Shape>& sizes);
  /// No tensor gets this name unless `name` gives it.
  void reserve_name(const std::string& name) { reserved_names_.insert(name); }
  bool is_reserved(const std::string& name) const { return reserved_names_.contains(name); }
  void name(Value value, const std::string& name) { net_.tensor_names[value.id] = name; }
  const std::string& name_of(Value value) const { return net_.tensor_names[value.id]; }

  /// As ONNX's Loop. The body gets the step, the condition and the carried values, and returns the
  /// condition, the carried values and those to stack. The result is all of these but the first.
  Values loop(Value steps, Value condition, const Values& carried,
              const std::function<Values(const Values&)>& body);
  /// As ONNX's If, where each body returns `count` values.
  Values branch(Value condition, size_t count, const std::function<Values()>& then_body,
                const std::function<Values()>& else_body);
  /// Makes the ops that follow go to the end of this graph.
  void resume(size_t graph) { open_ = {{graph}}; }

 private:
  struct OpenGraph {
    size_t index = 0;
    bool may_repeat = false;    ///< within one run of the model
    bool is_reentered = false;  ///< whether a graph around it may repeat
    std::unordered_map<std::string, std::vector<TensorId>> known_ops;
    std::unordered_map<TensorId, Value> passed_in;
    Values outer_values;  ///< one for each input that was added to pass it in
  };
  struct Origin {
    size_t graph;
    size_t op;
  };

  Subgraph& graph() { return net_.graphs[open_.back().index]; }
  Value local(Value value);
  Value body_input(bool is_float);
  Values while_op(Values inputs, bool repeats, const std::function<Values(const Values&)>& body);

  Net& net_;
  std::vector<OpenGraph> open_{1};
  std::unordered_map<TensorId, Origin> origins_;
  std::unordered_set<std::string> reserved_names_;
};

}  // namespace snugfit::mnn
