#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/transcripts.h"
#include "snugfit/monitor.h"
#include "verify/reference_run.h"

namespace snugfit {

/// What candidates are compared with.
struct Reference {
  /// One model, or two of which the second takes only the first's outputs.
  std::vector<ModelPtr> models;
  std::map<std::string, std::string> output_for_input;  ///< how those two are joined
  /// Gives the text of a recognizer's vocab.json. If it is empty, one is looked for beside the
  /// model.
  std::function<std::string()> vocabulary;
};

struct JudgeRequest {
  fs::path inputs;  ///< if it is empty, inputs are synthetic
  std::vector<CarryRule> carry;
  std::vector<KindRule> kinds;
  std::optional<double> max_error;
};

/// Gives the verdict on a candidate's outputs, for every command. The reference runs once, however
/// many candidates there are.
class Judge {
 public:
  /// Says of a failed result whether to find the first layer at which the two models part, which
  /// takes another run of each.
  using WantsLayer = std::function<bool(const VerifyResult&)>;

  /// With no `samples`, it takes the request's inputs.
  Judge(Reference reference, std::optional<Samples> samples, JudgeRequest request,
        const Monitor& monitor);

  /// The candidate has a model for each of the reference's.
  VerifyResult compare(const std::vector<ModelPtr>& candidate, const WantsLayer& wants_layer = {});

 private:
  /// The candidate's models, ready to run in one mode of their runtime.
  using Runners = std::vector<std::unique_ptr<Runner>>;
  class Trial;

  void run_reference(const Runner& candidate);
  Samples first_samples(Runner& reference, const Runner& candidate);
  void find_recognizer();
  Samples passed_on(const std::vector<Sample>& first_outputs) const;
  /// `first` has the outputs of the first model, and `last` those of the last.
  Words words_in(const Sample& first, const Sample& last) const;
  void report(std::string_view stage, size_t done, size_t total) const;

  Reference reference_;
  std::optional<Samples> given_;
  JudgeRequest request_;
  const Monitor& monitor_;
  std::deque<ReferenceRun> runs_;
  std::vector<std::string> warnings_;

  std::optional<Transcriber> transcriber_;
  std::string scores_;        // the recognizer's output that the words come from
  std::vector<Words> words_;  // what the reference heard in each sample
};

}  // namespace snugfit
