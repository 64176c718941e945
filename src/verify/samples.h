#pragma once

#include <string>
#include <vector>

#include "engine/runner.h"
#include "engine/spool.h"

namespace snugfit {

/// Inputs for a model, as they were given. Their tensors are lazy.
struct Samples {
  std::vector<Sample> samples;
  std::vector<std::string> names;  ///< for reports: a file's name, or the sizes that were made up
  std::string origin;
  bool synthetic = false;
  Spool spool;
};

/// An .npz, an .npy or a recording, or a folder of them in the order of their names. Arrays that
/// stack many cases for a model that takes one at a time become as many samples; with
/// `splits_batches`, so does a lone file's batch. Files beside `model` say what audio it takes.
Samples read_samples(const fs::path& path, const std::vector<TypedName>& inputs,
                     const fs::path& model = {}, bool splits_batches = false);
/// Of the first sample, as it was saved. None for audio.
std::vector<std::string> array_names(const fs::path& path);

std::vector<std::string> names_of(const std::vector<TypedName>& inputs);
/// For each of `wanted`, the name that another model has for it. Core ML allows fewer characters.
std::map<std::string, std::string> pair_names(const std::vector<std::string>& wanted,
                                              const std::vector<std::string>& offered);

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
