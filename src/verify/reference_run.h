#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/carry.h"
#include "verify/output_check.h"

namespace snugfit {

/// The user's word on what some outputs hold.
struct KindRule {
  std::string pattern;  ///< a glob of their names; empty for every output of floats
  OutputKind kind;
};

/// What one model of the reference does on the samples.
struct ReferenceRun {
  /// `progress` gets the number of samples that are done.
  ReferenceRun(std::unique_ptr<Runner> runner, Samples samples, std::vector<CarryRule> carry,
               const std::vector<KindRule>& kinds, const std::function<void(size_t)>& progress);

  /// The samples under the names that another model has for the inputs. It gets the reference's
  /// defaults where it has none of its own.
  Samples renamed_for(const Runner& candidate, Samples given) const;

  std::unique_ptr<Runner> runner;
  Samples samples;
  std::vector<CarryRule> carry;
  std::vector<Sample> values;           ///< the outputs for each sample
  std::vector<ExpectedOutput> outputs;  ///< in the runner's order
};

/// What the last rule that matches says of an output.
std::optional<OutputKind> given_kind(const std::vector<KindRule>& rules, const std::string& output,
                                     const Tensor& value);
/// Throws unless each rule matches one of the outputs.
void require_matching_kinds(const std::vector<KindRule>& rules,
                            const std::vector<std::string>& outputs);

}  // namespace snugfit
