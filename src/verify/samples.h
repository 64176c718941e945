#pragma once

#include <string>
#include <vector>

#include "engine/runner.h"

namespace snugfit {

/// Inputs for a model, as they were given. Their tensors are lazy.
struct Samples {
  std::vector<Sample> samples;
  std::vector<std::string> names;  ///< for reports: a file's name, or the sizes that were made up
  std::string origin;
  bool synthetic = false;
};

/// An .npz or .npy, or a folder of them in the order of their names. Arrays that stack many cases
/// for a model that takes one at a time become as many samples.
Samples read_samples(const fs::path& path, const std::vector<TypedName>& inputs);

/// Gives each input its array, in the input's type and with its batch axis. Throws, naming the
/// input, if one is missing or cannot fit.
Sample fit_sample(const Sample& sample, const std::vector<TypedName>& inputs);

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
