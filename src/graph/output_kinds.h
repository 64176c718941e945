#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_set>

#include "graph/editing.h"

namespace snugfit {

/// What an app reads from an output, which decides how a change to it is measured.
enum class OutputKind : uint8_t {
  Floats,
  Integers,       ///< ids, counts and booleans, of which a near value is simply wrong
  Scores,         ///< logits or log-probabilities, over classes or tokens
  Probabilities,  ///< that sum to one
  Audio,          ///< a waveform, along the last axis
};

struct OutputTraits {
  OutputKind kind = OutputKind::Floats;
  int class_axis = 0;  ///< for scores and probabilities
  /// False if no weight has a part in it, as in a length. Compression then cannot change it.
  bool is_learned = true;
  /// Neither a weight nor a float input has a part in it, so rounding is no excuse for a change.
  bool is_exact = false;
  /// It comes from a linear layer, so it may be scores although nothing says so.
  bool ends_in_product = false;
  /// It comes from a sigmoid, so its scale is 1 however small its values are.
  bool is_bounded = false;
};

/// Tells the kind of each output of a model from the ops that make it, its name and its values.
class OutputKinds {
 public:
  /// The graph must outlive it. Without a graph, names and values alone decide.
  explicit OutputKinds(const Graph* graph);

  /// `value` is what the output held for some input.
  OutputTraits of(const std::string& output, const Tensor& value) const;

 private:
  const Node* origin_of(const std::string& value) const;
  const Node* last_layer(const std::string& output) const;
  bool is_classifier(const std::string& output, const Tensor& value) const;
  bool is_waveform(const std::string& output, const Tensor& value) const;
  bool holds_whole_numbers(const std::string& output, const Tensor& value) const;

  const Graph* graph_;
  std::optional<GraphIndex> index_;
  std::unordered_set<std::string> varying_;    // the values that depend on the inputs
  std::unordered_set<std::string> learned_;    // those that depend on a weight
  std::unordered_set<std::string> rounded_;    // those that depend on a float input
  std::unordered_set<std::string> upsampled_;  // those that follow a vocoder's upsampling
  std::unordered_set<std::string> chosen_;     // those that follow a choice, with no layer after it
  int64_t vocabulary_size_ = 0;                // the rows of the longest table that is looked up
};

/// Scores or probabilities with one row for each choice: the classes are along the last axis.
Tensor with_classes_last(const Tensor& value, const OutputTraits& traits);

}  // namespace snugfit
