#pragma once

#include <memory>
#include <vector>

#include "engine/runner.h"

namespace snugfit {

/// Runs graphs that have the same inputs and outputs at different sizes. Each sample goes to the
/// first graph whose sizes it has.
class SizedRunner final : public Runner {
 public:
  SizedRunner(std::vector<Graph> graphs, const RunnerRequest& request);

  Sample run(const Sample& sample) override;
  /// The runner of one graph, which is valid until the next call or run.
  Runner& load(size_t index);

 private:
  std::vector<Graph> graphs_;
  RunnerRequest request_;
  /// Only one graph is loaded at a time, because each would hold its own copy of the weights.
  std::unique_ptr<Runner> loaded_;
  size_t loaded_index_ = 0;
};

/// Runs the model's graph on ONNX Runtime, or each of its graphs if it has one for each size.
std::unique_ptr<Runner> graph_runner_for(const Model& model, const RunnerRequest& request);

}  // namespace snugfit
