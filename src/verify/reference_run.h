#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "snugfit/options.h"
#include "verify/output_check.h"
#include "verify/samples.h"

namespace snugfit {

/// What one model of the reference does on the samples.
struct ReferenceRun {
  /// `kinds` are the rules of --judge, and `progress` gets the number of samples that are done.
  ReferenceRun(std::unique_ptr<Runner> runner, Samples samples, std::vector<std::string> carry,
               const std::vector<std::string>& kinds, const std::function<void(size_t)>& progress);

  /// The samples under the names that another model has for the inputs. It gets the reference's
  /// defaults where it has none of its own.
  Samples renamed_for(const Runner& candidate, Samples given) const;

  std::unique_ptr<Runner> runner;
  Samples samples;
  std::vector<std::string> carry;
  std::vector<Sample> values;           ///< the outputs for each sample
  std::vector<ExpectedOutput> outputs;  ///< in the runner's order
};

/// Throws unless each rule of --judge is well formed, and matches one of the outputs.
void require_matching_kinds(const std::vector<std::string>& rules,
                            const std::vector<std::string>& outputs);

}  // namespace snugfit
