#pragma once

#include <string>
#include <vector>

#include "base/scores.h"
#include "graph/output_kinds.h"
#include "verify/difference.h"
#include "verify/limits.h"
#include "verify/spectral_distance.h"
#include "verify/variation.h"

namespace snugfit {

/// What is known of one output of the reference, once it has run on every sample.
struct ExpectedOutput {
  std::string name;
  OutputTraits traits;
  Variation variation;
  int64_t uncommon_values;  ///< of integers: those that are not padding or background
  bool inputs_vary;         ///< the samples hold different cases, so the output should move
  bool is_synthetic;
  bool is_kind_given;  ///< by --judge

  /// Why a candidate could agree with it and still be wrong. Empty if agreeing means something.
  std::string why_it_shows_nothing() const;
};

/// What judging one output found. Its sentences have no subject, since they follow the output's
/// name.
struct Finding {
  Comparison comparison;
  std::vector<std::string> failures;
  std::vector<std::string> doubts;
};

/// Judges one output of a candidate by the measure that suits its kind.
class OutputCheck {
 public:
  explicit OutputCheck(const ExpectedOutput& expected);

  void add(const Tensor& reference, const Tensor& candidate, const std::string& sample);
  /// Unless it `decides`, only NaNs and shapes can fail it.
  Finding finding(const Limits& limits, bool decides) const;

 private:
  void measure_floats(const Limits& limits, Finding& finding) const;
  void measure_integers(const Limits& limits, Finding& finding) const;
  void measure_scores(const Limits& limits, Finding& finding) const;
  void measure_audio(const Limits& limits, Finding& finding) const;

  const ExpectedOutput& expected_;
  Difference difference_;
  ScoreSums scores_;
  SpectralDistance sound_;
  bool has_unlike_shapes_ = false;  // in a way that its measure cannot allow for
};

/// Lists the output in the result, with its sentences. `mode` is empty if the runtime has only one.
void add_finding(const Finding& finding, const std::string& mode, VerifyResult& result);
/// Holds the relative L2 error to the limit, if it could be measured.
void measure_relative_error(double limit, Finding& finding);
/// Adds a sentence for each NaN, infinity or shape that no limit excuses.
void add_broken_values(const Comparison& comparison, bool shapes_may_differ,
                       std::vector<std::string>& failures);

std::string_view name_of(OutputKind kind);
/// Throws, naming the kinds, if there is none of this name.
OutputKind output_kind_named(std::string_view name);

}  // namespace snugfit
