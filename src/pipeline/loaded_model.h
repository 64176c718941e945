#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/carry.h"
#include "pipeline/recognizers.h"
#include "snugfit/export.h"

namespace snugfit {

/// A model that stays in memory from one call to the next. Each of its parts is loaded when it is
/// first used. Calls from several threads take turns.
class SNUGFIT_EXPORT LoadedModel {
 public:
  LoadedModel(const fs::path& path, RunRequest request);

  /// The names that `run` takes for a folder's models: a bundle's roles, or else the files' stems.
  std::vector<std::string> parts() const;
  std::vector<std::string> warnings() const;

  /// Gives the outputs in the model's order. States are carried from one call to the next. `part`
  /// is empty for a model in one piece.
  std::vector<NamedTensor> run(const Sample& inputs, const std::string& part);
  /// Sets every state back to zeros.
  void reset();

  /// An empty `language` is that of the request.
  Transcript transcribe(const fs::path& recording, const std::string& language);
  /// A `sample_rate` of zero is the model's own.
  Transcript transcribe(std::vector<float> waveform, int sample_rate, const std::string& language);

 private:
  struct Loaded {
    std::unique_ptr<Runner> runner;
    std::optional<Carry> carry;
  };
  Loaded& loaded(const std::string& part);
  Transcriber& transcriber();
  Transcript transcribe(const Samples& clip, const std::string& language);

  fs::path path_;
  RunRequest request_;
  Sources sources_;
  std::mutex mutex_;
  std::map<std::string, Loaded> loaded_;
  std::optional<Transcriber> transcriber_;
};

}  // namespace snugfit
