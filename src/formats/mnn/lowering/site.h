#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "formats/mnn/ops.h"
#include "graph/editing.h"
#include "graph/layers.h"
#include "model/model.h"

namespace snugfit::mnn {

/// A value in the four-axis, channel-packed order that MNN's convolutions use.
struct Packed {
  enum class Form : uint8_t {
    Image,     ///< [N, C, H, W]
    Sequence,  ///< [N, C, T] as [N, C, T, 1]
    Rows,      ///< [..., C] as [rows, C, 1, 1]
  };
  Value value;
  Form form = Form::Image;
  int64_t channels = -1;
  Value like;  ///< for Rows: a plain value with the same axes before the last
  /// Straight from a convolution that can still take a bias or an activation.
  bool is_open = false;

  Packed with(Value other) const { return {other, form, channels, like}; }
};

Packed pack(Value plain, Packed::Form form, int64_t channels);
/// `sizes` are those of the result, as far as they are known.
Value unpack(const Packed& packed, const std::optional<Shape>& sizes = {});

/// What is known while one graph is lowered.
struct Lowerer {
  Lowerer(const Graph& source, Net& net) : graph(source), index(source), builder(net) {}

  /// In the source's own layout.
  Value plain(const std::string& name);
  /// The index of the model's constant that holds these values in this layout.
  size_t add_constant(Constant constant);
  /// Lowers the nodes, notes those that cannot be lowered, and returns the outputs.
  Values lower(const Body& body, const Values& arguments);

  const Graph& graph;
  const GraphIndex index;
  Builder builder;
  std::unordered_map<std::string, Value> plain_values;
  std::unordered_map<std::string, Packed> packed_values;
  /// Integers that cannot be negative, and so need no wrapping when they are indices.
  std::unordered_set<std::string> never_negative;
  /// The step of each loop around the node that is being lowered, outermost first.
  Values loop_steps;
  int64_t lowered_random_ops = 0;
  std::vector<Constant> constants;
  std::multimap<std::string, size_t> constants_by_name;
  /// The nodes that each reason applies to.
  std::map<std::string, std::vector<std::string>> refusals;
  std::set<std::string> warnings;
};

/// One node that is being lowered. Its rule throws `Error` to refuse it.
class Site {
 public:
  Site(Lowerer& state, const Node& source) : lowerer(state), builder(state.builder), node(source) {}

  Lowerer& lowerer;
  Builder& builder;
  const Node& node;

  int64_t opset() const { return lowerer.graph.opset(); }
  std::string text(const std::string& attribute, std::string otherwise) const {
    return node.get(attribute, std::move(otherwise));
  }
  bool flag(const std::string& attribute) const { return node.integer(attribute, 0) != 0; }

  bool has(size_t input) const { return !node.input(input).empty(); }
  Value in(size_t input) const;
  /// With constants beyond 32 bits clamped, for an input that only limits something.
  Value bound(size_t input) const;
  /// Null unless it is packed already.
  const Packed* packed(size_t input) const;
  /// Packed, if it is not already.
  Packed packed_as(size_t input, Packed::Form form, int64_t channels) const;
  /// The op that makes the input, if it is a convolution whose result only this node reads.
  Op* sole_convolution(size_t input) const;

  const Tensor* constant(size_t input) const { return lowerer.graph.constant(node.input(input)); }
  /// Of floats, and not empty.
  std::optional<ConstantView> constant_view(size_t input) const;
  std::optional<Shape> integers(const std::string& attribute, size_t input) const {
    return lowerer.graph.integers(node, attribute, input);
  }
  std::optional<float> scalar(size_t input) const {
    return lowerer.graph.scalar(node.input(input));
  }
  bool is_never_negative(size_t input) const;

  ValueType type(size_t input) const { return lowerer.graph.type_of(node.input(input)); }
  ValueType output_type(size_t output = 0) const {
    return lowerer.graph.type_of(node.output(output));
  }
  std::optional<Shape> sizes(size_t input) const { return type(input).sizes(); }
  /// Throws if it is unknown.
  int64_t rank(size_t input) const;
  /// Counted from the first, if the input's rank is known.
  int64_t axis(int64_t axis, size_t input = 0) const;
  /// Negative if it is unknown.
  int64_t known_size(size_t input, int64_t axis) const;
  /// A scalar, which is a constant if it can be.
  Value size(size_t input, int64_t axis) const;

  /// A weight of the model, whose rows run along `out_axis` of the view.
  Rows weight(const ConstantView& view, Role role, int out_axis, int in_axis) const;

  bool wants(size_t output) const;
  void out(Value value, size_t output = 0) const;
  void out(const Packed& value) const;
};

}  // namespace snugfit::mnn
