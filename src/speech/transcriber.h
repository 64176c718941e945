#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/samples.h"
#include "engine/part_runner.h"
#include "snugfit/results.h"
#include "speech/decoding.h"
#include "speech/first_input.h"

namespace snugfit {

/// A recognizer's models, and what it takes to decode with them.
struct RecognizerModels {
  Bundle bundle;
  std::vector<ModelPtr> parts;  ///< in the bundle's order
  /// Gives the text of the vocabulary's file. Without it, a token's text is its id: "<12>".
  std::function<std::string()> vocabulary;

  /// None unless the models are the parts of a recognizer, in any order, and no others.
  static std::optional<RecognizerModels> of(const std::vector<ModelPtr>& models,
                                            std::function<std::string()> vocabulary);
  const Recognizer& recognizer() const { return *bundle.recognizer; }
};

/// What happened in one window of a clip.
struct HeardWindow {
  size_t clip;
  const std::string& name;
  const Signals& signals;  ///< as they are before decoding starts
  const Decoded& decoded;
};

struct TranscribeRequest {
  std::string language;     ///< empty for the model's default, or to have it detected
  int64_t max_samples = 0;  ///< shortens the windows, if it is positive
  std::function<void(const HeardWindow&)> listener;
  std::function<void(size_t done, size_t total)> progress;
};

/// Turns clips into text, in one mode of one runtime.
class Transcriber {
 public:
  /// One for each mode in which the models' runtime is used. The usual one comes first.
  static std::vector<Transcriber> for_each_mode(const RecognizerModels& models,
                                                const RunnerRequest& request);

  std::vector<Transcript> transcribe(const Samples& clips, const TranscribeRequest& request);
  void share_vocabulary_of(const Transcriber& other) { vocabulary_ = other.vocabulary_; }

  const Recognizer& recognizer() const { return recognizer_; }
  int64_t max_samples() const { return first_input_.max_samples(); }
  std::vector<PartRunner>& parts() { return parts_; }
  const std::string& runtime() const;
  /// Whether the part runs once for each step of decoding, and not once for each window.
  static bool takes_steps(const BundlePart& part);

 private:
  Transcriber(const Recognizer& recognizer, std::vector<PartRunner> parts,
              std::optional<Vocabulary> vocabulary);

  void encode(std::vector<Signals> windows, const std::function<void(size_t, Signals)>& deliver);
  Decoded decode(const Signals& signals, const std::string& language);
  PartRunner& part(std::string_view role);
  std::string text_of(const std::vector<int64_t>& tokens) const;

  Recognizer recognizer_;
  std::vector<PartRunner> parts_;
  FirstInput first_input_;
  std::optional<Vocabulary> vocabulary_;
};

/// The recognizer's code for a language that the user named, or its default if none was named.
/// Throws, listing its languages, if it does not have this one.
std::string language_for(const Recognizer& recognizer, const std::string& named);

}  // namespace snugfit
