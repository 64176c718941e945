#pragma once

#include "data/samples.h"

namespace snugfit {

/// Each output whose name starts with the first prefix feeds the input whose name has the second in
/// its place.
struct CarryRule {
  std::string output_prefix;
  std::string input_prefix;
};

/// Feeds outputs of each sample to inputs of the next.
class Carry {
 public:
  Carry(const std::vector<CarryRule>& rules, const Runner& runner);

  bool empty() const { return input_of_.empty(); }
  /// Adds the states. At first they are the sample's own, or else zeros.
  Sample feed(Sample sample) const;
  void remember(const Sample& outputs);

 private:
  std::map<std::string, TypedName> input_of_;
  Sample states_;
};

/// One of the samples, with the carried states, fitted to the inputs. An error names the sample.
Sample sample_for(const std::vector<TypedName>& inputs, const Carry& carry, const Samples& samples,
                  size_t index);

/// Runs every sample, with states carried if there are rules for that.
void run_samples(Runner& runner, const Samples& samples, const std::vector<CarryRule>& carry,
                 const std::function<void(size_t, Sample)>& deliver);

}  // namespace snugfit
