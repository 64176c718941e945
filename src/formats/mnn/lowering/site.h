#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "formats/mnn/ops.h"
#include "graph/layers.h"
#include "graph/window.h"
#include "model/lowering_driver.h"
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

/// The form for a convolution or a pool, and its window as MNN sees it: the last two axes, or the
/// only one followed by one of size 1.
Packed::Form form_for(const Window& window);
Window plane_of(Window window);

Packed pack(Value plain, Packed::Form form, int64_t channels);
/// `sizes` are those of the result, as far as they are known.
Value unpack(const Packed& packed, const std::optional<Shape>& sizes = {});

/// What is known while one graph is lowered.
struct Lowerer : LoweringDriver {
  Lowerer(const Prepared& prepared, Net& net);

  /// In the source's own layout.
  Value plain(const std::string& name);
  /// The index of the model's constant that holds these values in this layout.
  size_t add_constant(Constant constant);
  /// Lowers the nodes, notes those that cannot be lowered, and returns the outputs.
  Values lower(const Body& body, const Values& arguments);

  Builder builder;
  std::unordered_map<std::string, Value> plain_values;
  std::unordered_map<std::string, Packed> packed_values;

  /// The step of each loop around the node that is being lowered, outermost first.
  Values loop_steps;
  int64_t lowered_random_ops = 0;
  std::vector<Constant> constants;
  std::multimap<std::string, size_t> constants_by_name;

  std::set<std::string> warnings;

 private:
  void lower_node(const NodeView& view) override;
  bool stand_in_for(const std::string& name) override;
};

/// One node that is being lowered. Its rule throws `Error` to refuse it.
struct Site : NodeView {
  Lowerer& lowerer;
  Builder& builder;

  Value in(size_t input) const;
  /// With constants beyond 32 bits clamped, for an input that only limits something.
  Value bound(size_t input) const;
  /// Null unless it is packed already.
  const Packed* packed(size_t input) const;
  /// Packed, if it is not already.
  Packed packed_as(size_t input, Packed::Form form, int64_t channels) const;
  /// The op that makes the input, if it is a convolution whose result only this node reads.
  Op* sole_convolution(size_t input) const;

  /// Of floats, and not empty.
  std::optional<ConstantView> constant_view(size_t input) const;

  /// A scalar, which is a constant if it can be.
  Value size(size_t input, int64_t axis) const;

  /// A weight of the model, whose rows run along `out_axis` of the view.
  Rows weight(const ConstantView& view, Role role, int out_axis, int in_axis) const;

  void out(Value value, size_t output = 0) const;
  void out(const Packed& value) const;
};

}  // namespace snugfit::mnn
