#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codec/fit_to_inputs.h"
#include "engine/walker.h"
#include "graph/output_kinds.h"
#include "model/draft.h"
#include "optimize/layers.h"

namespace snugfit {

using StepProgress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

/// Samples that have been fitted to a graph's inputs, with their names for messages.
struct FittedSamples {
  std::vector<Sample> samples;
  std::vector<std::string> names;
};

/// Some samples, and the float model's outputs for each.
struct FloatOutputs {
  std::vector<Sample> inputs;
  std::vector<Sample> outputs;
};

/// What the float model does on the user's samples: computed once, and shared by every variant
/// that is fitted to it or judged by it. Activations are spooled, and a bounded number is kept.
class FloatRun {
 public:
  /// The constants of `graph` have the names of the model's. Nothing is fitted to `held_out`.
  FloatRun(Graph graph, const Model& model, FittedSamples samples, FittedSamples held_out,
           bool keeps_activations, const StepProgress& progress);

  /// The graph is in fp32, and has no randomness. Where the model rounds a prediction (a duration,
  /// say), the float model's rounding is an input, so that two runs stay aligned, and the
  /// prediction is an output.
  const Graph& graph() const { return graph_; }
  const std::vector<Stage>& stages() const { return stages_; }
  /// The held-out samples come first.
  const std::vector<Sample>& samples() const { return samples_; }
  const FloatOutputs& held_out() const { return held_out_; }
  /// As few of the other samples as give a steady measure of error.
  FloatOutputs probes() const;

  /// What a stage reads in a walker that has all the samples or, with none, in the float model.
  LayerInputs inputs_of(size_t stage, const Walker* walker, bool rotates) const;
  /// The energy of each input of a weight, from 0 to 1. Empty if it is not known.
  std::vector<float> importance_of(WeightId weight) const;
  /// Walks to the end, and compares the outputs: KL divergence for scores, the changed share for
  /// integers, else relative squared error. The walker's first samples are the expected ones.
  double error(Walker& walker, const FloatOutputs& expected) const;

 private:
  void fix_roundings();
  void require_disk_space(const Model& model) const;
  void record_activations(Walker& walker, const StepProgress& progress);
  std::vector<Sample> finish(Walker& walker) const;
  Dense rows_at(const Stage& stage, const Walker& walker, size_t sample) const;
  int64_t most_rows(const Patches& patches, size_t sample) const;

  Graph graph_;
  std::vector<Sample> samples_;
  std::vector<std::string> names_;
  FloatOutputs held_out_;
  std::optional<FloatOutputs> probes_;  // kept only if nothing is held out
  std::vector<Stage> stages_;
  std::vector<std::vector<Tensor>> activations_;  // by stage and sample, as bf16
  std::map<WeightId, std::vector<float>> importance_;
  std::map<std::string, OutputTraits> traits_;
};

}  // namespace snugfit
