#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/transcripts.h"
#include "speech/transcriber.h"
#include "verify/output_check.h"
#include "verify/reference_run.h"
#include "verify/word_errors.h"

namespace snugfit {

/// What a recognizer heard in some clips, kept so that candidates can be compared with it.
class SpeechReference {
 public:
  struct Request {
    std::string language;
    /// Both sides must be given the same windows, so this is the most that the candidates take.
    int64_t max_samples = 0;
    std::vector<KindRule> kinds;
    bool keeps_all_scores = false;  ///< because they will decide
    std::function<void(std::string_view stage, size_t done, size_t total)> progress;
  };

  SpeechReference(const RecognizerModels& models, Samples clips, Request request);

  const Samples& clips() const { return clips_; }
  Transcriber& transcriber() { return transcriber_; }

  /// Has the candidate transcribe the clips, and adds what was found to the result. `mode` is empty
  /// if its runtime has only one. Says whether the clips showed anything.
  bool compare(Transcriber& candidate, bool has_same_layout, const Limits& limits,
               const std::optional<WordLimit>& word_limit, const std::string& mode,
               VerifyResult& result) const;
  /// Where the two first part in the first window, if they do so before decoding starts.
  std::string first_layer(Transcriber& candidate, double threshold);

 private:
  /// An output of a part, in the first windows. A decoder's scores have a row for each step.
  struct KeptOutput {
    std::string signal;
    bool is_of_steps;
    ExpectedOutput expected;
    std::vector<Tensor> values;
  };

  Samples clips_;
  Request request_;
  std::vector<Words> truths_;
  Transcriber transcriber_;
  std::vector<Transcript> transcripts_;
  std::vector<KeptOutput> outputs_;
  std::vector<std::vector<DecodingStep>> steps_;  // by window, without their scores
  Signals first_window_;
};

}  // namespace snugfit
