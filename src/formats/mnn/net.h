#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "formats/mnn/flatbuffer.h"
#include "formats/mnn/schema.h"

/// MNN's ops, before it is decided how their weights are stored.
namespace snugfit::mnn {

/// Unique in the whole net, subgraphs included.
using TensorId = int64_t;

/// Rows of one of the model's constants; all of it, if it has no layout.
struct Rows {
  size_t constant = 0;
  int64_t first = 0;
  int64_t count = 0;

  auto operator<=>(const Rows&) const = default;
};

/// What of a constant an op holds, and what the op's name then says after the constant's.
enum class Part : uint8_t { Values, Codes, Scales, Levels };
constexpr std::array<std::string_view, 4> kPartNames{"values", "codes", "scales", "levels"};

struct Op {
  OpKind kind;
  Table parameters;  ///< of a convolution, its `common` table
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  Order order = Order::Nchw;
  std::string_view name_suffix;

  std::optional<Tensor> literal;  ///< of a Const that is stored as it is
  /// Of a convolution, of a Const, or of a Gather whose one input picks rows of a table.
  std::optional<Rows> rows;
  Part part = Part::Values;
  std::vector<float> bias;  ///< of a convolution

  bool is_convolution() const { return kind.parameters == op::kConvolution.parameters; }
};

struct Subgraph {
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  std::vector<Op> ops;

  void remove_unused_ops();
};

struct Net {
  /// The first is the main graph. Each comes before those that it calls.
  std::vector<Subgraph> graphs{1};
  std::vector<std::string> tensor_names;

  static std::string graph_name(size_t index) { return "graph" + std::to_string(index); }
};

}  // namespace snugfit::mnn
