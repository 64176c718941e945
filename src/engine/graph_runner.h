#pragma once

#include <memory>

#include "engine/runner.h"
#include "engine/session.h"

namespace snugfit {

/// Runs a Graph on ONNX Runtime. That computes fp16 graphs in fp32, which hides overflow, so each
/// fp16 result is rounded here as a device would round it.
class GraphRunner final : public Runner {
 public:
  GraphRunner(Graph graph, const RunnerRequest& request);

  Sample run(const Sample& sample) override;
  void run_all(size_t count, const std::function<Sample(size_t)>& sample,
               const std::function<void(size_t, Sample)>& deliver) override;
  /// It is in fp32 throughout, its inputs too.
  const Graph* graph() const override { return &graph_; }

 private:
  Graph graph_;

  bool is_large_ = false;
  bool stays_loaded_;
  std::unique_ptr<Session> session_;
};

/// With its fp16 tensors as fp32, for `Runner::graph`.
Sample widened(Sample sample);

}  // namespace snugfit
