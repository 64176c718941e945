#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codec/input_moments.h"
#include "engine/walker.h"
#include "graph/output_kinds.h"
#include "optimize/layers.h"

namespace snugfit {

using StepProgress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

/// Samples that have been fitted to a graph's inputs, with their names for messages.
struct FittedSamples {
  std::vector<Sample> samples;
  std::vector<std::string> names;
};

/// What the float model does on the user's samples: computed once, and shared by every variant
/// that is fitted to it or judged by it. Activations are spooled, and a bounded number is kept.
class FloatRun {
 public:
  /// The constants of `graph` have the names of the model's. Nothing is fitted to `held_out`.
  FloatRun(Graph graph, const Model& model, FittedSamples samples, FittedSamples held_out,
           bool keeps_activations, const StepProgress& progress);

  /// In fp32, and with no randomness. Where the model rounds a prediction (a duration, say), the
  /// float model's rounding is an input, so that two runs stay aligned, and the prediction is an
  /// output.
  const Graph& graph() const { return graph_; }
  const std::vector<Stage>& stages() const { return stages_; }
  const std::vector<Sample>& samples() const { return samples_; }
  const std::vector<Sample>& held_out() const { return held_out_; }
  /// How many of the first samples give a steady measure of error.
  size_t probe_count() const { return probe_count_; }

  /// For each group of a stage: of the inputs that `walker` has there, or else of the float
  /// model's.
  std::vector<InputMoments> moments(size_t stage, const Walker* walker) const;
  /// Walks to the end, and compares the outputs: KL divergence for scores, the changed share for
  /// integers, else relative squared error. The walker has the held-out samples, or else the first
  /// of the others.
  double error(Walker& walker, bool on_held_out) const;

 private:
  void fix_roundings(const std::vector<std::string>& names,
                     const std::vector<std::string>& held_out_names);
  std::vector<Sample> outputs_of(std::vector<Sample> samples, bool keeps_activations,
                                 const StepProgress& progress);
  int64_t rows_per_sample(const Patches& patches) const;

  Graph graph_;
  std::vector<Sample> samples_;
  std::vector<Sample> held_out_;
  std::vector<Stage> stages_;
  std::vector<std::vector<Tensor>> activations_;  // by stage and sample, as bf16
  std::vector<Sample> expected_;
  std::vector<Sample> expected_held_out_;
  std::map<std::string, OutputTraits> traits_;
  size_t probe_count_ = 0;
};

}  // namespace snugfit
