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
#include "verify/speech_reference.h"

namespace snugfit {

/// What candidates are compared with.
struct Reference {
  /// One model, two of which the second takes only the first's outputs, or a recognizer's parts.
  std::vector<ModelPtr> models;
  std::map<std::string, std::string> output_for_input;  ///< how those two are joined
  /// Gives the text of a recognizer's vocabulary. If it is empty, a vocab.json is looked for beside
  /// the model.
  std::function<std::string()> vocabulary;
  /// The same for the candidates, if they have one of their own.
  std::function<std::string()> candidate_vocabulary;
  std::vector<std::string> warnings;  ///< about how it was put together
};

struct JudgeRequest {
  fs::path inputs;  ///< if it is empty, inputs are synthetic
  std::vector<CarryRule> carry;
  std::vector<KindRule> kinds;
  std::optional<double> max_error;
  std::optional<WordLimit> max_wer;
  std::string language;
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

  /// The candidate has a model for each of the reference's, unless both are recognizers and the
  /// samples are speech.
  VerifyResult compare(const std::vector<ModelPtr>& candidate, const WantsLayer& wants_layer = {});
  /// For the comparisons that follow. The reference's run is kept.
  void set_word_limit(const WordLimit& limit) { request_.max_wer = limit; }

 private:
  /// The candidate's models, ready to run in one mode of their runtime.
  using Runners = std::vector<std::unique_ptr<Runner>>;
  class Trial;

  VerifyResult compare_outputs(const std::vector<ModelPtr>& candidate,
                               const WantsLayer& wants_layer);
  VerifyResult compare_speech(const RecognizerModels& reference, const RecognizerModels& candidate,
                              const WantsLayer& wants_layer);
  void run_reference(const Runner& candidate);
  Samples first_samples(Runner& reference, const Runner& candidate);
  void find_recognizer();
  Samples passed_on(const std::vector<Sample>& first_outputs) const;
  /// `first` has the outputs of the first model, and `last` those of the last.
  Words words_in(const Sample& first, const Sample& last) const;
  std::vector<HeardClip> by_recording(const std::vector<Words>& candidate) const;
  void report(std::string_view stage, size_t done, size_t total) const;

  Reference reference_;
  std::optional<Samples> given_;
  JudgeRequest request_;
  const Monitor& monitor_;
  std::deque<ReferenceRun> runs_;
  std::vector<std::string> warnings_;

  std::optional<SpeechReference> speech_;

  // For a CTC model that is run as plain tensors, because it declares nothing or is given arrays.
  std::optional<Vocabulary> vocabulary_;
  std::vector<Words> truths_;
  std::string scores_;        // the recognizer's output that the words come from
  std::vector<Words> words_;  // what the reference heard in each sample
};

}  // namespace snugfit
