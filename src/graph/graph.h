#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/tensor.h"

/// One form for every model that computes, in ONNX's op vocabulary. Values are known by name, and
/// each name is defined once in the whole graph, nested bodies included. A Graph is plain data:
/// copying it copies no weights.
namespace snugfit {

struct Dim {
  int64_t size = -1;   ///< negative if it is known only at run time
  std::string symbol;  ///< dimensions with one symbol are equal

  bool is_known() const { return size >= 0; }
  bool operator==(const Dim&) const = default;
};

struct ValueType {
  std::optional<DType> dtype;            ///< none if it is unknown, or no tensor
  std::optional<std::vector<Dim>> dims;  ///< none if even the rank is unknown
  std::string opaque;                    ///< the rest of ONNX's message, such as a sequence type

  static ValueType of(DType dtype, const Shape& shape);  ///< negative sizes are unknown
  /// With -1 for each unknown size. None if the rank is unknown.
  std::optional<Shape> sizes() const;
  /// None unless every size is known.
  std::optional<Shape> static_shape() const;
};

struct Node;

/// The main graph, or a branch or loop body, which also sees the values around it.
struct Body {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Node> nodes;  ///< producers before their users
  std::string opaque;       ///< the rest of ONNX's message, which only that format reads
};

/// An attribute of a kind that we do not look into, as ONNX's message.
struct OpaqueAttribute {
  std::string message;
};

using Attribute = std::variant<int64_t, float, std::string, Shape, std::vector<float>,
                               std::vector<std::string>, Tensor, Body, OpaqueAttribute>;

struct Node {
  std::string op;
  std::vector<std::string> inputs;  ///< an empty name is an optional input that is left out
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  std::string domain;  ///< empty for ONNX's own
  std::string opaque;

  /// Whether it is this op of ONNX's own domain.
  bool is(std::string_view standard_op) const { return op == standard_op && domain.empty(); }
  /// Empty if it is left out.
  const std::string& input(size_t index) const;
  const std::string& output(size_t index = 0) const;
  /// For messages: Conv "encoder/conv1".
  std::string label() const;

  /// Null if it is absent. Throws if it is of another kind.
  template <typename T>
  const T* find(const std::string& key) const {
    const auto found = attributes.find(key);
    if (found == attributes.end()) return nullptr;
    if (!std::holds_alternative<T>(found->second)) refuse_attribute(key);
    return &std::get<T>(found->second);
  }
  template <typename T>
  T get(const std::string& key, T otherwise) const {
    const T* value = find<T>(key);
    return value != nullptr ? *value : otherwise;
  }
  int64_t integer(const std::string& key, int64_t otherwise) const { return get(key, otherwise); }

 private:
  [[noreturn]] void refuse_attribute(const std::string& key) const;
};

/// An output of the main graph that is the value of an input on the next call. It starts as zeros.
struct State {
  std::string input;
  std::string output;

  bool operator==(const State&) const = default;
};

struct Graph {
  Body main;
  std::vector<State> states;
  /// Every constant, in whichever body it is used. There are no Constant nodes of numbers.
  std::map<std::string, Tensor> constants;
  /// The value that an input takes when the caller does not give it.
  std::map<std::string, Tensor> input_defaults;
  /// Of inputs, and of whichever other values have been declared or inferred.
  std::unordered_map<std::string, ValueType> types;
  /// By domain. Ops mean what they mean in this opset; a pass may add fused ops from later ones.
  std::map<std::string, int64_t> opsets{{"", 21}};
  std::map<std::string, std::string> metadata;
  std::string opaque;

  int64_t opset() const { return opsets.at(""); }
  /// Null if the value is no constant.
  const Tensor* constant(const std::string& name) const;
  /// Of a constant or any other value; empty if nothing is known.
  ValueType type_of(const std::string& name) const;
  /// A list of integers that older opsets give as an attribute and newer ones as an input. None if
  /// it is neither an attribute nor a constant input.
  std::optional<Shape> integers(const Node& node, const std::string& attribute, size_t input) const;
  /// The value of a constant that has one element.
  std::optional<float> scalar(const std::string& name) const;
};

/// Inner bodies come before the one that holds them.
void for_each_body(Body& body, const std::function<void(Body&)>& visit);
/// In order, and within the bodies of each node.
void for_each_node(const Body& body, const std::function<void(const Node&)>& visit);
/// The names that a node reads, those that its bodies read or return included.
std::vector<std::string> names_read_by(const Node& node);
/// Throws unless each name is defined once, and before it is read.
void check_graph(const Graph& graph);

/// What passes need from ONNX Runtime and libonnx. The engine supplies it.
struct GraphTools {
  /// Adds to `types` what follows from the inputs' types. It leaves out what it cannot infer.
  std::function<void(Graph&)> infer_types;
  /// The outputs of a graph that has no inputs. Throws `Error` if it cannot be run.
  std::function<std::vector<Tensor>(const Graph&)> evaluate;
  /// Replaces each op that `wanted` selects by ONNX's own definition of it in simpler ops, where
  /// the standard has one. Says whether it replaced any.
  std::function<bool(Graph&, const std::function<bool(const Node&)>& wanted)> expand_definitions;
};

}  // namespace snugfit
