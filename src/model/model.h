#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/paths.h"
#include "base/tensor.h"
#include "codec/matrix.h"
#include "graph/graph.h"
#include "model/ports.h"
#include "model/version.h"

namespace snugfit {

/// What consumes a constant. Where several do, the later in this list decides its axes.
enum class Role : uint8_t {
  Other,
  Parameter,  ///< of a checkpoint, where no graph says more
  Table,
  Recurrent,
  TransposedConvolution,
  Convolution,
  Product,
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// How a constant is stored, if not as plain values.
struct Compression {
  std::string label;  ///< a scheme's name, where one fits
  double information_bits = 0;
  std::vector<NamedTensor> parts;  ///< in a checkpoint, by suffix
};

/// Values that a model stores once.
struct Constant {
  std::string name;  ///< the same in every form of the model
  std::vector<std::string> aliases;
  Tensor values;  ///< decoded on demand
  Role role = Role::Other;
  std::optional<Layout> layout;  ///< set if it can be compressed at all
  std::optional<Compression> compression;
  int64_t stored_bytes = 0;
  std::string why_not_weight;  ///< for a constant that looks like one

  /// Makes it a weight, if it is a float matrix and no consumer that outranks this one did.
  void add_consumer(Role consumer, int out_axis, int in_axis);
  bool is_weight() const { return role != Role::Other; }
  /// Throws if it has none.
  const Layout& weight_layout() const;
  /// Of what is stored; a ternary weight counts as 1.6.
  double information_bits() const;
  std::string encoding_label() const;
};

bool is_float_matrix(const Tensor& tensor);

/// A model of any format. Opening one reads its structure and no weights.
class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  std::string format;
  fs::path path;
  /// Everything that was read. No output may replace any of it.
  std::vector<fs::path> files;
  std::vector<Constant> constants;
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  std::vector<ModelPort> states;
  Version minimum_os;
  /// The oldest ONNX Runtime or MNN that runs it, such as "MNN 3.4". Empty for other formats.
  Version minimum_runtime;
  std::vector<std::string> warnings;

  /// What checkpoints carry beside tensors. "config" and "extra" hold JSON.
  std::map<std::string, std::string> metadata;

  int64_t size_bytes() const;

  /// Whether it computes something, unlike a checkpoint.
  virtual bool has_graph() const { return false; }
  /// What it computes, with its constants under their own names and compressed weights decoded.
  /// Throws, naming every op that stands in the way, if that cannot be said as a Graph.
  virtual Graph lift() const;
  /// The graph to run, if that differs: ONNX Runtime has ops of its own for compressed weights.
  virtual Graph runnable() const { return lift(); }
};

using ModelPtr = std::shared_ptr<const Model>;

}  // namespace snugfit
