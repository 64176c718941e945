#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "model/model.h"

namespace snugfit {

/// Tensors by input or output name.
using Sample = std::map<std::string, Tensor>;

struct TypedName {
  std::string name;
  ValueType type;
  std::optional<Tensor> default_value;  ///< of an input that the caller may leave out
};

/// Runs one model on one runtime, in one mode.
class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  /// Each input is of its declared type. Throws `Error` if the inputs do not suit the model, and
  /// `CheckFailed` if the runtime crashes.
  virtual Sample run(const Sample& inputs) = 0;
  /// Calls `deliver` for each sample in order. A model too large to load at once overrides it.
  virtual void run_all(size_t count, const std::function<Sample(size_t)>& inputs,
                       const std::function<void(size_t, Sample)>& deliver);
  /// The graph that it runs, if it runs one; then values within it can be compared too.
  virtual const Graph* graph() const { return nullptr; }

  std::string runtime;  ///< for reports: "ONNX Runtime 1.24.2", "MNN 3.6.1, low memory"
  std::vector<TypedName> inputs;
  std::vector<std::string> outputs;
  /// Each is among the inputs and the outputs. `Carry` steps through them.
  std::vector<State> states;
};

struct RunnerRequest {
  /// Feeds seeded noise in place of each Random* op, so that two models draw the same.
  bool noise_as_inputs = false;
  /// Keeps even a large model in memory from one run to the next.
  bool stays_loaded = false;
};

/// One for each mode in which the model's runtime is used; the usual one comes first.
std::vector<std::unique_ptr<Runner>> runners_for(const Model& model, const RunnerRequest& request);

/// Shape inference by libonnx, and evaluation by ONNX Runtime.
const GraphTools& graph_tools();

}  // namespace snugfit
