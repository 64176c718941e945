#pragma once

#include "data/samples.h"

namespace snugfit {

/// Each output whose name starts with the first prefix feeds the input whose name has the second in
/// its place.
struct CarryRule {
  std::string output_prefix;
  std::string input_prefix;
};

/// The pairs that the rules make. Throws if a rule makes none.
std::vector<State> carried_pairs(const std::vector<CarryRule>& rules,
                                 const std::vector<std::string>& inputs,
                                 const std::vector<std::string>& outputs);

/// Feeds outputs of each sample to inputs of the next: the model's own states, and the pairs that
/// the rules make.
class Carry {
 public:
  Carry(const std::vector<CarryRule>& rules, const Runner& runner);

  bool empty() const { return pairs_.empty(); }
  /// Adds the states. At first they are the sample's own, or else zeros. A later sample may set one
  /// of the model's own states too, unless a rule carries it.
  Sample feed(Sample sample) const;
  void remember(const Sample& outputs);

 private:
  struct Pair {
    TypedName input;
    bool is_by_rule = false;
  };
  std::map<std::string, Pair> pairs_;  ///< by output
  Sample states_;
};

/// One of the samples, with the carried states, fitted to the inputs. An error names the sample.
Sample sample_for(const std::vector<TypedName>& inputs, const Carry& carry, const Samples& samples,
                  size_t index);

/// Runs every sample, in order if it has states to carry.
void run_samples(Runner& runner, const Samples& samples, const std::vector<CarryRule>& carry,
                 const std::function<void(size_t, Sample)>& deliver);

}  // namespace snugfit
