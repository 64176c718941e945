#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/runner.h"
#include "graph/passes/rescale_values.h"
#include "optimize/float16/fingerprint.h"

namespace snugfit {

/// What a graph computed from one sample.
struct Trace {
  std::unordered_map<std::string, Fingerprint> values;  ///< of the main graph
  Sample tensors;                                       ///< its outputs and decisions

  /// Null if the value was not seen.
  const Fingerprint* find(const std::string& value) const;
  /// The error of a value in another run; 0 unless both runs saw it.
  double error_in(const Trace& other, const std::string& value) const;
};

/// Runs a graph in fp32 once, and then fp16 forms of it on the same samples.
///
/// A decision is what a comparison, a rounding or a choice of the largest entry makes of floats. A
/// close call may go either way in fp16 and change everything after it, which no repair would cure.
/// So an fp16 run notes its own decisions, and goes on with those of the reference.
class Tracer {
 public:
  /// The graph must outlive it. Only the first `traced` samples get traces, and the others count
  /// for `peaks`. Throws `SampleFailure` for a sample that the graph does not run on.
  Tracer(const Graph& graph, std::vector<Sample> samples, size_t traced);

  const std::vector<Trace>& reference() const { return reference_; }
  const Peaks& peaks() const { return peaks_; }
  /// The op that makes each decision.
  const std::map<std::string, const Node*>& decisions() const { return decisions_; }
  const std::vector<Sample>& samples() const { return samples_; }

  /// Runs a graph whose values have the names of the reference's, on one sample for each trace.
  std::vector<Trace> run(Graph candidate, std::vector<Sample> samples) const;

 private:
  /// `own_names` has the reference's name for each value that the graph has renamed.
  std::vector<Trace> walk(Graph graph, std::vector<Sample> samples,
                          const std::map<std::string, std::string>& own_names, Peaks* peaks) const;

  const Graph& graph_;
  std::vector<Sample> samples_;
  std::unordered_set<std::string> watched_;
  std::unordered_set<std::string> scores_;
  std::map<std::string, const Node*> decisions_;
  Peaks peaks_;
  std::vector<Trace> reference_;
};

}  // namespace snugfit
