#pragma once

#include "verify/samples.h"

namespace snugfit {

/// Feeds outputs of each sample to inputs of the next.
class Carry {
 public:
  /// Each rule is "OUTPUT_PREFIX=INPUT_PREFIX".
  Carry(const std::vector<std::string>& rules, const Runner& runner);

  bool empty() const { return input_of_.empty(); }
  /// Adds the states. At first they are the sample's own, or else zeros.
  Sample feed(Sample sample) const;
  void remember(const Sample& outputs);

 private:
  std::map<std::string, TypedName> input_of_;
  Sample states_;
};

/// Runs every sample, with states carried if there are rules for that.
void run_samples(Runner& runner, const Samples& samples, const std::vector<std::string>& carry,
                 const std::function<void(size_t, Sample)>& deliver);

}  // namespace snugfit
