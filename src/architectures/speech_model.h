#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "architectures/architecture.h"
#include "architectures/layouts/layout.h"
#include "model/recognizer.h"
#include "nn/network.h"

/// A recognizer's computation, before a layout cuts it into files.
namespace snugfit {

/// The sizes that an axis of an input may have. It is unbounded if it lists none.
struct Axis {
  Axis(int64_t size = 1) : choice{{size}} {}
  Axis(SizeChoice choice, std::string symbol)
      : choice(std::move(choice)), symbol(std::move(symbol)) {}

  /// The axis whose sizes follow from these.
  Axis mapped(const std::string& new_symbol, const std::function<int64_t(int64_t)>& map) const;
  std::optional<int64_t> most() const;

  SizeChoice choice;
  std::string symbol;
};

/// The values within one part, by signal. Their integers are int32.
struct Signals {
  nn::Value& operator[](const std::string& signal) { return single[signal]; }

  std::map<std::string, nn::Value> single;
  std::map<std::string, std::vector<nn::Value>> by_layer;
};

struct SpeechModel {
  /// The axes of each signal that a part may take. Those of one layer stand for all layers.
  std::map<std::string, std::vector<Axis>> axes;
  int64_t decoder_layers = 0;
  /// Each adds the signals that it computes.
  std::map<Stage, std::function<void(Signals&)>> stages;

  /// Its front end is always set. The layout fills in what concerns files and padding.
  Recognizer recognizer;
  /// What layouts may assume, or write as metadata, beside what `recognizer` says.
  Json facts;
  std::function<Vocabulary()> vocabulary;  ///< null if the checkpoint has no tokenizer
};

struct InputAxes {
  Axis batch;
  Axis time;    ///< of the first part's first input, in samples or in frames
  Axis tokens;  ///< that an attention decoder takes at once
};

/// What the layout and --shape make of the axes that may vary.
InputAxes input_axes(const FolderLayout& layout, const BuildRequest& request, int64_t usual_time);
bool takes_audio(const FolderLayout& layout);

/// The tokens of the tokenizer.json in a folder, of which the model has `count`. Null if there is
/// no such file.
std::function<Vocabulary()> tokenizer_in(const fs::path& folder, int64_t count);

/// Builds the layout's graphs. Throws if its client could not load the model.
BuiltModel lay_out(const SpeechModel& model, const FolderLayout& layout, nn::Weights& weights);

}  // namespace snugfit
